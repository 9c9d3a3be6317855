#include "coordinator/text/output_decoder.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

// Leaves in `bytes` the start of a character, if more of it may come.
std::string TakeText(std::string& bytes, bool more_may_come) {
  const size_t size = bytes.size() - (more_may_come ? UnfinishedUtf8Bytes(bytes) : 0);
  std::string text = RepairUtf8(std::string_view(bytes).substr(0, size));
  bytes.erase(0, size);
  return text;
}

}  // namespace

OutputDecoder::OutputDecoder(const TextModel& model, const std::vector<std::string>& stop_strings)
    : model_(&model), parser_(NewPlainTextParser(*model.tokenizer)), stops_(stop_strings) {}

OutputDecoder::OutputDecoder(const TextModel& model, const ChatPrompt& prompt,
                             const std::vector<std::string>& stop_strings)
    : model_(&model), parser_(model.chat->NewParser(prompt)), stops_(stop_strings) {}

TextDelta OutputDecoder::Add(TokenId token) {
  const std::vector<TokenId>& stop_tokens = model_->stop_tokens;
  if (stopped() || std::find(stop_tokens.begin(), stop_tokens.end(), token) != stop_tokens.end()) return {};
  const bool was_reasoning = parser_->in_reasoning();
  parser_->Add(token, bytes_);
  if (was_reasoning || parser_->in_reasoning()) ++reasoning_tokens_;
  return TakeWholeCharacters();
}

TextDelta OutputDecoder::Finish() {
  if (stopped()) return {};
  parser_->Finish(bytes_);
  TextDelta text = TakeWholeCharacters();
  text.content += stops_.Finish();
  return text;
}

TextDelta OutputDecoder::TakeWholeCharacters() {
  if (!bytes_.calls.empty()) calls_ = bytes_.calls.back().index + 1;
  TextDelta text = {.reasoning = TakeText(bytes_.reasoning, parser_->in_reasoning()),
                    .content = stops_.Add(TakeText(bytes_.content, calls_ == 0))};
  if (stopped()) {
    calls_ = 0;
    return text;
  }
  if (calls_ > 0) text.content += stops_.Finish();
  for (ToolCallDelta& call : std::exchange(bytes_.calls, {})) {
    std::string rest = std::move(call.arguments);
    call.arguments = TakeText(rest, call.index + 1 == calls_);
    if (!rest.empty()) bytes_.calls.push_back({.index = call.index, .arguments = std::move(rest)});
    if (!call.id.empty() || !call.arguments.empty()) text.calls.push_back(std::move(call));
  }
  return text;
}

}  // namespace caravan::text
