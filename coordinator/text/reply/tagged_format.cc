#include "coordinator/text/reply/tagged_format.h"

#include <algorithm>
#include <utility>

namespace caravan::text {

TaggedFormat::TaggedFormat(const Tokenizer& tokenizer, ReasoningSyntax reasoning, StatusOr<CallSyntax> calls,
                           std::optional<CallSyntax> default_calls)
    : tokenizer_(tokenizer),
      reasoning_(std::move(reasoning)),
      calls_(std::move(calls)),
      default_calls_(std::move(default_calls)) {
  if (!calls_.ok()) return;
  triggers_ = calls_->Triggers();
  bare_calls_ = calls_->IsBare();
}

StatusOr<std::string> TaggedFormat::DescribeCalls() const {
  RETURN_IF_ERROR(calls_.status());
  return calls_->Describe(tokenizer_);
}

ReplyStart TaggedFormat::StartAfter(const MarkedText& prompt) const {
  const auto ends_prompt = [&](const Marker& marker) { return PromptEndsWith(prompt, marker.Text(tokenizer_)); };
  if (std::ranges::any_of(reasoning_.openers, ends_prompt)) return ReplyStart::kInReasoning;
  const bool may_reason = !reasoning_.openers.empty() && std::ranges::none_of(reasoning_.closers, ends_prompt);
  return may_reason ? ReplyStart::kMayReason : ReplyStart::kInContent;
}

}  // namespace caravan::text
