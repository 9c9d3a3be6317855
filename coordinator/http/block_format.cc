#include "coordinator/http/block_format.h"

#include <utility>

namespace caravan::http {

HttpResponse BlockFormat::FullResponse(const std::vector<ChoiceOutput>& choices, const Usage& usage) {
  Events(choices.front());
  return {.body = FullBody(usage)};
}

std::string BlockFormat::Events(const ChoiceOutput& output) {
  using enum ReplyBlock::Kind;
  std::string events;
  if (!output.text.reasoning.empty()) events += Add({.kind = kReasoning, .text = output.text.reasoning});
  if (!output.text.content.empty()) events += Add({.kind = kContent, .text = output.text.content});
  for (const text::ToolCallDelta& call : output.text.calls) events += Add({kCall, call.arguments, call.id, call.name});
  if (output.end_reason) {
    end_reason_ = *output.end_reason;
    stop_string_ = output.stop_string;
    if (open_) events += Close(*open_, IsCutShort(end_reason_));
    open_.reset();
  }
  return events;
}

std::string BlockFormat::Add(ReplyBlock piece) {
  const std::string text = std::exchange(piece.text, {});
  std::string events;
  if (!open_ || open_->kind != piece.kind || !piece.call_id.empty()) {
    if (open_) events += Close(*open_, /*cut_short=*/false);
    events += Open(open_.emplace(std::move(piece)));
  }
  open_->text += text;
  return text.empty() ? events : events + Extend(*open_, text);
}

}  // namespace caravan::http
