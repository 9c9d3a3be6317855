// The first part of a step: its tokens, or the previous stage's activations, become the residual stream.
#pragma once

#include <optional>
#include <span>

#include "worker/layers/vocabulary.h"
#include "worker/step/step_layout.h"

namespace caravan::worker {

// The previous stage's output for one step, as rows without gaps. Empty on the first stage.
struct InputActivations {
  std::span<const float> values;
  bool on_device = false;  // `values` is in the device's memory, not the host's
};

class StepInput {
 public:
  StepInput(Loader& loader, const model::Model& model);

  // The floats that each token brings from the previous stage.
  int Width() const { return width_; }

  // Begins the step on the device, and returns its residuals, with room for all that this stage's layers add to them.
  kernels::Rows Begin(const StepLayout& layout, const InputActivations& activations, Workspace& space);

  // The residuals of the one token that a DecodeLoop has already begun.
  kernels::Rows EmbedLoopToken(Workspace& space) const;

 private:
  kernels::Device& device_;
  int hidden_;
  int width_;
  int residual_width_;
  std::optional<Embedding> embedding_;  // on the first stage
};

}  // namespace caravan::worker
