// Replies whose reasoning lies between two tags, such as <think> and </think>.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "coordinator/text/marked_text.h"
#include "coordinator/text/reply_parser.h"
#include "coordinator/text/tokenizer.h"

namespace caravan {

// All empty for a model that does not reason.
struct ReasoningTags {
  std::vector<std::string_view> openers;
  std::vector<std::string_view> closers;       // any of them closes any opener
  std::vector<std::string_view> tool_openers;  // these end the reasoning too, and belong to the content
  bool padded = false;                         // newlines after a tag are part of it

  // The tags that a chat template writes.
  static ReasoningTags Of(std::string_view chat_template);

  bool LeftOpenBy(const MarkedText& prompt) const;
};

// Tags are found as text, since they need not be single tokens. Reasoning can open only at the start of a reply.
// `tokenizer` must outlive the parser.
std::unique_ptr<ReplyParser> NewTaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags, bool in_reasoning);

}  // namespace caravan
