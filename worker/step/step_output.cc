#include "worker/step/step_output.h"

#include <algorithm>

#include "model/memory/scratch.h"

namespace caravan::worker {

StepOutput::StepOutput(Loader& loader, const model::Model& model, const LayerStack& layers)
    : device_(loader.device()), group_(loader.group()), layers_(layers) {
  if (loader.spec().layers.end == model.LayerCount()) head_.emplace(loader, model);
}

Status StepOutput::Finish(StepLayout& layout, size_t segments, const StepPeers& peers, kernels::Rows residuals,
                          Workspace space, Stage::Output& output) const {
  if (!head_) return SendToNextStage(peers, residuals, output);
  output.segments.resize(segments);
  return SampleAll(layout, peers, residuals, space, output.segments);
}

kernels::Rows StepOutput::LoopLogits(kernels::Rows residuals, Workspace space) const {
  layers_.RunLastFeedForward(residuals, space);
  const kernels::Rows normed = head_->Read(residuals, space);
  return head_->Logits(normed, space);
}

Status StepOutput::SendToNextStage(const StepPeers& peers, kernels::Rows residuals, Stage::Output& output) const {
  const int64_t floats = int64_t{residuals.count} * residuals.width;
  if (!peers.device_output.empty()) {
    CARAVAN_CHECK(floats <= std::ssize(peers.device_output));
    device_.Copy(residuals, {peers.device_output.data(), residuals.count, residuals.width, residuals.width});
    output.device_output_floats = floats;
  } else if (group_.is_leader() && group_.status().ok()) {
    output.activations.resize(floats);
    return device_.Read(residuals, output.activations);
  }
  return group_.Synchronize();
}

Status StepOutput::SampleAll(StepLayout& layout, const StepPeers& peers, kernels::Rows residuals, Workspace space,
                             std::span<proto::SegmentResult> results) const {
  const int count = static_cast<int>(layout.draws.size());
  if (count == 0 || !group_.status().ok()) return group_.Synchronize();
  if (count < residuals.count) {
    const kernels::Rows wanted =
        space.Take({.count = count, .decode_count = layout.output_decode_count}, residuals.width);
    device_.Gather(residuals, layout.output_rows, wanted);
    residuals = wanted;
  }
  layers_.RunLastFeedForward(residuals, space);

  const kernels::Rows normed = head_->Read(residuals, space);
  proto::StepMasks masks;
  for (int first = 0; first < count; first += model::kLogitRows) {
    const kernels::Rows logits = head_->Logits(normed.Slice(first, std::min(model::kLogitRows, count - first)), space);
    if (!group_.status().ok()) return group_.Synchronize();
    if (!group_.is_leader()) continue;
    if (first == 0 && !layout.masked_draws.empty()) {
      RETURN_IF_ERROR(group_.Synchronize());  // otherwise a GPU would not start until the masks had come
      ASSIGN_OR_RETURN(masks, peers.masks ? peers.masks() : proto::StepMasks());
      RETURN_IF_ERROR(layout.ApplyMasks(masks));
    }
    RETURN_IF_ERROR(SampleRows(layout, first, logits, results));
  }
  return group_.is_leader() ? OkStatus() : group_.Synchronize();
}

// Samples or scores one token for each row of `logits`, using the layout's draws from `first` on.
Status StepOutput::SampleRows(const StepLayout& layout, int first, kernels::Rows logits,
                              std::span<proto::SegmentResult> results) const {
  const std::span<const kernels::Draw> draws = std::span(layout.draws).subspan(first, logits.count);
  std::vector<std::vector<float>> reported(logits.count);
  for (int row = 0; row < logits.count; ++row) {
    if (!draws[row].params->report_logits) continue;
    reported[row].resize(logits.width);
    RETURN_IF_ERROR(device_.Read(logits.Slice(row, 1), reported[row]));
  }
  ASSIGN_OR_RETURN(auto drawn, device_.Sample(logits, draws));
  for (int row = 0; row < logits.count; ++row) {
    proto::SegmentResult& result = results[layout.output_segments[first + row]];
    result.status.Update(drawn[row].status());
    if (!result.status.ok()) continue;
    drawn[row]->logits = std::move(reported[row]);
    (draws[row].target ? result.scored : result.sampled).push_back(*std::move(drawn[row]));
  }
  return OkStatus();
}

}  // namespace caravan::worker
