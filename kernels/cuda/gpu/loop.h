// The arguments of the kernels that end each turn of a decoding loop.
#pragma once

#include "kernels/cuda/gpu/sampling.h"

namespace caravan::kernels::cuda {

struct LoopState {
  TokenId token;  // to be run next
  int drawn;
  int most_draws;
  int end_count;
  int more;  // whether there is another turn
};

// In pinned memory, which the host polls while the loop runs. Each side writes one cache line.
struct LoopSignals {
  alignas(128) int drawn;  // this many results are whole
  alignas(128) int stop;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct AdvanceArgs {
  LoopState* state;
  const TokenId* end_tokens;

  // What the host would set anew for each step.
  RowInfo* row;
  SequenceInfo* sequence;
  DrawSettings* settings;
  SeenToken* seen;  // with room for every draw; null without penalties

  // This turn's draw, and where the host finds those of all turns.
  DrawResult* result;
  TokenLogprob* top;
  DrawResult* results;
  TokenLogprob* tops;
  LoopSignals* signals;
};

struct RepeatArgs {
  unsigned long long condition;  // a cudaGraphConditionalHandle
  const int* more;
  int64_t unused = 0;  // the emulator passes all arguments as it does a struct of more than 16 bytes
};

#pragma GCC diagnostic pop

inline constexpr int kAdvanceThreads = 256;

// Each is one block.
extern const Kernel<AdvanceArgs> kAdvanceKernel;
extern const Kernel<RepeatArgs> kRepeatKernel;

}  // namespace caravan::kernels::cuda
