#include "coordinator/text/reply/kimi_k3_markup.h"

#include <absl/strings/str_replace.h>

namespace caravan::text {

std::string EscapeAttribute(const std::string& value) {
  return absl::StrReplaceAll(value, {{"&", "&amp;"}, {"\"", "&quot;"}});
}

std::optional<KimiK3Markers> KimiK3Markers::Of(const Tokenizer& tokenizer) {
  const std::optional<TokenId> open = tokenizer.FindControl("<|open|>");
  const std::optional<TokenId> close = tokenizer.FindControl("<|close|>");
  const std::optional<TokenId> separator = tokenizer.FindControl("<|sep|>");
  const std::optional<TokenId> end = tokenizer.FindControl("<|end_of_msg|>");
  if (!open || !close || !separator || !end) return std::nullopt;
  return KimiK3Markers{*open, *close, *separator, *end};
}

StatusOr<std::string> KimiK3ReplyFormat::DescribeCalls() const {
  return std::string(R"(<|open|>call tool="NAME" index="N"<|sep|><|open|>argument key="KEY" type="TYPE"<|sep|>VALUE)"
                     "<|close|>argument<|sep|><|close|>call<|sep|>");
}

ReplyStart KimiK3ReplyFormat::StartAfter(const MarkedText& prompt) const {
  return PromptEndsWith(prompt, "<|open|>think<|sep|>") ? ReplyStart::kInReasoning : ReplyStart::kInContent;
}

}  // namespace caravan::text
