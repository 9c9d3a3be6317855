// The arguments of the delta rule's kernels. A head's state is its matrix, value by key, and then the last inputs of
// its three convolutions, oldest first.
#pragma once

#include "kernels/cuda/gpu/launch.h"

namespace caravan::kernels::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct DecayArgs {
  View values;
  const float* bias;
  const float* rate;
  int dim;
  float floor;
};

struct DeltaArgs {
  View inputs[3];  // query, key, value
  View decay, beta, out;
  const float* conv;
  float* state;
  float* prepared;  // [row][head][query, key, value, decay][channel]
  const SequenceInfo* sequences;
  int sequence_count;
  int heads, dim, taps;
  int64_t head_floats;
};

#pragma GCC diagnostic pop

inline constexpr int kMaxDeltaDim = 128;
inline constexpr int kDeltaThreads = 128;
inline constexpr int kDeltaBlockColumns = 16;

extern const Kernel<DecayArgs> kDecayKernel;         // grid: rows, heads; a thread for each channel
extern const Kernel<DeltaArgs> kPrepareDeltaKernel;  // grid: rows, heads
extern const Kernel<DeltaArgs> kDeltaKernel;         // grid: columns, heads, sequences

}  // namespace caravan::kernels::cuda
