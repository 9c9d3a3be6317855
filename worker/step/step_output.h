// The last part of a step: the residual stream goes on to the next stage, or becomes tokens.
#pragma once

#include <optional>
#include <span>

#include "worker/layers/vocabulary.h"
#include "worker/stage.h"
#include "worker/step/layer_stack.h"
#include "worker/step/step_layout.h"

namespace caravan::worker {

class StepOutput {
 public:
  // `layers` must outlive it.
  StepOutput(Loader& loader, const model::Model& model, const LayerStack& layers);

  // Fills `output` from the residuals that LayerStack::Run() has left. On the last stage, `output.segments` gets one
  // entry for each of the step's `segments`. The device has finished the step when this returns.
  Status Finish(StepLayout& layout, size_t segments, const StepPeers& peers, kernels::Rows residuals, Workspace space,
                Stage::Output& output) const;

  // The logits of a DecodeLoop's one token.
  kernels::Rows LoopLogits(kernels::Rows residuals, Workspace space) const;

 private:
  Status SendToNextStage(const StepPeers& peers, kernels::Rows residuals, Stage::Output& output) const;
  Status SampleAll(StepLayout& layout, const StepPeers& peers, kernels::Rows residuals, Workspace space,
                   std::span<proto::SegmentResult> results) const;
  Status SampleRows(const StepLayout& layout, int first, kernels::Rows logits,
                    std::span<proto::SegmentResult> results) const;

  kernels::Device& device_;
  Group& group_;
  const LayerStack& layers_;
  std::optional<Head> head_;  // on the last stage
};

}  // namespace caravan::worker
