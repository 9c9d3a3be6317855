// The reply format of every model whose reasoning and calls lie between markers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/reply/reply_syntax.h"

namespace caravan::text {

// Reasoning can open only at the start of a reply, after any whitespace. Calls that the prompt does not allow are
// content, and so are calls whose first names no tool.
class TaggedFormat final : public ReplyFormat {
 public:
  // `calls` is a syntax, or the reason why the model has none. Where a request can choose among several syntaxes,
  // `default_calls` is the usual one, which the parser then reads as well. `tokenizer` must outlive the format.
  TaggedFormat(const Tokenizer& tokenizer, ReasoningSyntax reasoning, StatusOr<CallSyntax> calls,
               std::optional<CallSyntax> default_calls = std::nullopt);

  StatusOr<std::string> DescribeCalls() const override;
  ReplyStart StartAfter(const MarkedText& prompt) const override;

  // These two are in tagged_grammar.cc and tagged_parser.cc.
  Status WriteGrammar(ReplyRules& rules) const override;
  std::unique_ptr<ReplyParser> NewParser(bool in_reasoning, std::shared_ptr<const ReplyRules> rules) const override;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ReasoningSyntax& reasoning() const { return reasoning_; }

  // These are null if there is no such syntax.
  const CallSyntax* calls() const { return calls_.ok() ? &*calls_ : nullptr; }
  const CallSyntax* default_calls() const { return default_calls_ ? &*default_calls_ : nullptr; }

  // These are CallSyntax::Triggers and CallSyntax::IsBare. Without a call syntax there are no triggers.
  const std::vector<Marker>& triggers() const { return triggers_; }
  bool bare_calls() const { return bare_calls_; }

 private:
  const Tokenizer& tokenizer_;
  ReasoningSyntax reasoning_;
  StatusOr<CallSyntax> calls_;
  std::optional<CallSyntax> default_calls_;
  std::vector<Marker> triggers_;
  bool bare_calls_ = false;
};

}  // namespace caravan::text
