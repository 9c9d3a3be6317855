// Replies whose parts lie between tags, such as <think> and </think>.
#pragma once

#include <memory>

#include "coordinator/text/chat/reply_syntax.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/tokenizer.h"

namespace caravan {

// Reasoning can open only at the start of a reply. Calls that the prompt does not allow, and those whose first names
// no tool, are content. `tokenizer` must outlive the parser.
std::unique_ptr<ReplyParser> NewTaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags,
                                                  const ChatPrompt& prompt);

}  // namespace caravan
