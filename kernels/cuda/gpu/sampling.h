// The arguments of the kernels that draw tokens as kernels/sampling.h defines. Most cut a row into parts, a block for
// each, and the last block to finish joins their results.
#pragma once

#include "base/inference/sampling.h"
#include "kernels/cuda/gpu/launch.h"

namespace caravan::kernels::cuda {

inline constexpr int kSampleThreads = 256;
inline constexpr int kPartTokens = 4096;
inline constexpr int kLogprobsThreads = 1024;  // at most

// Top-k and top-p find their cutoff by radix selection, in a key of 31 bits of odds and 24 bits of token id.
inline constexpr int kDigitBits = 11;
inline constexpr int kDigits = 5;
inline constexpr int kMaxVocabulary = 1 << 24;

struct DrawSettings {
  uint64_t seed;
  int position;
  TokenId target;     // -1 to draw one
  float logit_scale;  // 0 for greedy sampling
  float min_p;
  int top_k;  // 0 keeps all
  float top_p;
  float repetition, frequency, presence;
  int first_bias, bias_count;  // sorted by token
  int first_seen, seen_count;
  int first_top, top_count;  // -1 if no logprobs are wanted
  int first_mask_word;       // -1 if every token is allowed
};

struct DrawResult {
  TokenId token;
  float logprob;
  int finite;
};

// Starts as zeros.
struct DrawState {
  unsigned long long histogram[1 << kDigitBits];
  unsigned long long best;    // rank
  unsigned long long floor;   // the lowest key that is kept
  unsigned long long prefix;  // the digits of the cutoff that are known so far
  unsigned long long wanted;  // the count or mass still needed from the tokens with that prefix
  unsigned arrivals;
  int not_finite;
  TokenId token;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct SampleArgs {
  View logits;
  View adjusted;  // the same, or a copy for bias, penalties and masks
  const DrawSettings* settings;
  const LogitBias* biases;
  const SeenToken* seen;
  const uint32_t* masks;
  DrawState* states;
  unsigned long long* part_masses;
  DrawResult* results;
  TokenLogprob* top;
  int64_t vocabulary;
  int digit;    // from the most significant
  int by_mass;  // top-p; otherwise top-k
};

#pragma GCC diagnostic pop

// The kernels run in this order. Their grids are (parts, rows), except that the first and the last have a block a row.
extern const Kernel<SampleArgs> kAdjustKernel;
extern const Kernel<SampleArgs> kArgmaxKernel;
extern const Kernel<SampleArgs> kRadixSelectKernel;
extern const Kernel<SampleArgs> kDrawKernel;
extern const Kernel<SampleArgs> kLogprobsKernel;

}  // namespace caravan::kernels::cuda
