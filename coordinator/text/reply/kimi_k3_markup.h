// Kimi K3 writes prompts and replies in a markup of its own: <|open|>NAME KEY="VALUE"<|sep|> begins an element, and
// <|close|>NAME<|sep|> ends it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

struct KimiK3Markers {
  TokenId open = 0;
  TokenId close = 0;
  TokenId separator = 0;
  TokenId end_of_message = 0;

  // Returns nullopt for another model's tokenizer.
  static std::optional<KimiK3Markers> Of(const Tokenizer& tokenizer);
};

std::string EscapeAttribute(const std::string& value);

class KimiK3ReplyFormat final : public ReplyFormat {
 public:
  // `tokenizer` must outlive the format.
  KimiK3ReplyFormat(const Tokenizer& tokenizer, const KimiK3Markers& markers)
      : tokenizer_(tokenizer), markers_(markers) {}

  StatusOr<std::string> DescribeCalls() const override;
  ReplyStart StartAfter(const MarkedText& prompt) const override;

  // These two are in kimi_k3_grammar.cc and kimi_k3_parser.cc.
  Status WriteGrammar(ReplyRules& rules) const override;
  std::unique_ptr<ReplyParser> NewParser(bool in_reasoning, std::shared_ptr<const ReplyRules> rules) const override;

 private:
  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
};

}  // namespace caravan::text
