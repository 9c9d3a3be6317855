// The layout of a step as rows of activations.
#pragma once

#include <vector>

#include "base/inference/stage_spec.h"
#include "kernels/device.h"
#include "model/model.h"
#include "proto/step.h"

namespace caravan::worker {

// Decode segments come first, and otherwise keep their order, so every stage lays a step out alike.
struct StepLayout {
  // Checks everything in `step` that indexes the model or the stage's memory. The result refers to `step`.
  static StatusOr<StepLayout> Of(const proto::Step& step, const model::Model& model, const StageSpec& spec);

  // Gives the masked draws their masks, which must outlive their use.
  Status ApplyMasks(const proto::StepMasks& masks);

  std::vector<TokenId> tokens;
  std::vector<kernels::SequenceRows> sequences;
  int decode_count = 0;  // the number of decode rows

  // The rows that need logits, in order, and for each its draw and its segment.
  std::vector<int> output_rows;
  std::vector<kernels::Draw> draws;
  std::vector<int> output_segments;
  int output_decode_count = 0;

  std::vector<int> masked_draws;             // for each of the step's masks, the index of its draw
  std::vector<std::vector<SeenToken>> seen;  // the penalty counts of the draws that follow draft tokens
};

}  // namespace caravan::worker
