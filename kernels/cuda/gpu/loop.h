// The arguments of the kernels that end each iteration of a decode loop.
#pragma once

#include "kernels/cuda/gpu/sampling.h"

namespace caravan::kernels::cuda {

struct LoopState {
  TokenId token;  // to be run next
  int drawn;
  int max_draws;
  int end_count;
  int more;  // whether there is another iteration
};

// In pinned memory, which the host polls while the loop runs. Each side writes one cache line.
struct LoopSignals {
  alignas(128) int drawn;  // this many results are complete
  alignas(128) int stop;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct AdvanceArgs {
  LoopState* state;
  const TokenId* end_tokens;

  // The inputs that the host would otherwise update for each step.
  RowInfo* row;
  SequenceInfo* sequence;
  DrawSettings* settings;
  SeenToken* seen;  // with room for every draw; null without penalties

  // This iteration's draw, and the pinned arrays in which the host reads those of all iterations.
  DrawResult* result;
  TokenLogprob* top;
  DrawResult* results;
  TokenLogprob* tops;
  LoopSignals* signals;
};

struct RepeatArgs {
  unsigned long long condition;  // a cudaGraphConditionalHandle
  const int* more;
  int64_t unused = 0;  // pads the struct beyond 16 bytes, which the emulator's calling convention needs
};

#pragma GCC diagnostic pop

inline constexpr int kAdvanceThreads = 256;

// Each is one block.
extern const Kernel<AdvanceArgs> kAdvanceKernel;
extern const Kernel<RepeatArgs> kRepeatKernel;

}  // namespace caravan::kernels::cuda
