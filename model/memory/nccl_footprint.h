// The GPU memory that a stage's NCCL connections need. It does not depend on NCCL, so the planner can use it.
#pragma once

#include <cstdint>

#include "base/inference/stage_spec.h"

namespace caravan::model {

struct Model;

// How many steps' activations can wait on a GPU until the next stage receives them.
inline constexpr int kNcclSendBuffers = 2;

// An all-reduce of up to this many floats is limited by latency rather than bandwidth.
inline constexpr int64_t kNcclShortSumFloats = 1 << 16;

// The most floats that a step moves at once. 0 for a route that the stage cannot have.
struct NcclSizes {
  int64_t in = 0;
  int64_t exchange = 0;
  int64_t out = 0;
};

NcclSizes NcclSizesOf(const Model& model, const StageSpec& spec);

// A long all-reduce is split into pieces of this size, and each member adds up one piece.
int64_t NcclPieceFloats(int64_t floats, int members);

// The buffer that a member needs for the other members' terms, in all-reduces of up to `floats`.
int64_t NcclTermFloats(int64_t floats, int members);

// The buffers, and an allowance for NCCL's own memory, if all the stage's neighbours are GPUs.
int64_t NcclGpuBytes(const Model& model, const StageSpec& spec);

}  // namespace caravan::model
