// What NCCL routes take of a GPU's memory. A planner needs no NCCL to know it.
#pragma once

#include <cstdint>

#include "base/inference/stage_spec.h"

namespace caravan {
struct Model;
}

namespace caravan::nccl {

// The steps whose activations can wait on a GPU for the next stage.
inline constexpr int kWaitingSteps = 2;

// A sum of this many floats costs latency rather than bandwidth.
inline constexpr int64_t kShortSumFloats = 1 << 16;

// The most floats that a step moves at once. 0 for a route that the stage cannot have.
struct Sizes {
  int64_t in = 0;
  int64_t exchange = 0;
  int64_t out = 0;
};

Sizes SizesOf(const Model& model, const StageSpec& spec);

// A member divides a long sum into pieces of this size, one for each to add up.
int64_t PieceFloats(int64_t floats, int members);

// The room that it needs for the others' terms, in sums of up to `floats`.
int64_t TermFloats(int64_t floats, int members);

// The buffers, and an allowance for NCCL's own memory, if all the stage's neighbours are GPUs.
int64_t GpuBytes(const Model& model, const StageSpec& spec);

}  // namespace caravan::nccl
