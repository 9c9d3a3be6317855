// Kimi K3's chat format, which has no Jinja template. It is a markup: <|open|>NAME KEY="VALUE"<|sep|> begins an element
// and <|close|>NAME<|sep|> ends it.
#pragma once

#include <memory>
#include <optional>

#include "coordinator/text/chat/reply_rules.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/tokenizer.h"

namespace caravan {

struct KimiK3Markers {
  TokenId open = 0;
  TokenId close = 0;
  TokenId separator = 0;
  TokenId end_of_message = 0;

  // Nothing for another model's tokenizer.
  static std::optional<KimiK3Markers> Of(const Tokenizer& tokenizer);
};

std::string EscapeAttribute(const std::string& value);

// The tokenizer must outlive each of these.
std::unique_ptr<const ChatFormat> NewKimiK3Format(const ModelTokens& tokens, const KimiK3Markers& markers);
std::unique_ptr<ReplyParser> NewKimiK3Parser(const Tokenizer& tokenizer, const KimiK3Markers& markers,
                                             const ChatPrompt& prompt);

}  // namespace caravan
