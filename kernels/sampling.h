// The arithmetic of drawing a token, which every device shares so that all draw the same one from the same logits.
//
// Logit bias comes first, then penalties, then the mask, which leaves minus infinity. A token's *odds* are then its
// probability over the likeliest token's, and its *mass* is those odds as a whole number, so that sums are exact in any
// order. Min-p, top-k and top-p follow, each over what the one before has kept. The token drawn is the first kept one,
// by id, whose running mass exceeds a random offset from RandomBelow().
//
// Compile this without fusing multiplications and additions, which would change the bits.
#pragma once

#include <bit>
#include <cfloat>
#include <cstdint>

#include "base/inference/sampling.h"
#include "kernels/formats/block.h"

namespace caravan::kernels::sampling {

inline constexpr float kLog2E = 1.44269504F;

CARAVAN_INLINE float Finite(float x) { return x > FLT_MAX ? FLT_MAX : x < -FLT_MAX ? -FLT_MAX : x; }

CARAVAN_INLINE float Penalize(float logit, int output_count, float repetition, float frequency, float presence) {
  logit = Finite(logit > 0 ? logit / repetition : logit * repetition);
  return output_count > 0 ? Finite(logit - frequency * static_cast<float>(output_count) - presence) : logit;
}

inline bool IsGreedy(const SamplingParams& params) { return params.temperature == 0 || params.top_k == 1; }

// The factor by which Odds() applies a temperature above 0.
inline float LogitScale(float temperature) { return Finite(kLog2E / temperature); }

// exp((logit - largest) / temperature), but never under 2^-60. Libraries' exponentials differ in their last bits.
CARAVAN_INLINE float Odds(float logit, float largest, float logit_scale) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  float power = (logit - largest) * logit_scale;
  power = power > -60 ? power : -60;
  const float rounded = power + kRounder;
  const float f = power - (rounded - kRounder);
  float series = 1.53533619e-4F;
  series = series * f + 1.33988744e-3F;
  series = series * f + 9.61843736e-3F;
  series = series * f + 5.55033247e-2F;
  series = series * f + 2.40226479e-1F;
  series = series * f + 6.93147203e-1F;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series * f + 1) + (std::bit_cast<uint32_t>(rounded) << 23));
}

CARAVAN_INLINE uint32_t Mass(float odds) {
  return static_cast<int32_t>(odds * 0x1p30F + 0.5F);  // NOLINT(bugprone-incorrect-roundings): never negative
}

// An integer that sorts as the float does.
CARAVAN_INLINE uint32_t Ordered(float value) {
  const auto bits = std::bit_cast<int32_t>(value + 0.0F);  // -0 becomes 0
  return bits ^ ((bits >> 31) | INT32_MIN);
}
CARAVAN_INLINE float FromOrdered(uint32_t ordered) {
  return std::bit_cast<float>(ordered >> 31 ? ordered ^ 0x80000000 : ~ordered);
}

// Sorts tokens by a value, such as logit or odds. Among equals, the lowest id ranks highest.
using Rank = uint64_t;
CARAVAN_INLINE Rank RankOf(float value, TokenId token) {
  return Rank{Ordered(value)} << 32 | ~static_cast<uint32_t>(token);
}
CARAVAN_INLINE float ValueOf(Rank rank) { return FromOrdered(rank >> 32); }
CARAVAN_INLINE TokenId TokenOf(Rank rank) { return static_cast<TokenId>(~static_cast<uint32_t>(rank)); }

// Top-p keeps the fewest tokens that have this much mass.
CARAVAN_INLINE uint64_t NucleusMass(uint64_t total, float top_p) {
  const double exact = static_cast<double>(total) * top_p;
  const auto whole = static_cast<uint64_t>(exact);
  return whole == 0 || static_cast<double>(whole) < exact ? whole + 1 : whole;
}

// SplitMix64's finalizer.
CARAVAN_INLINE uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Returns a uniform random integer below `total`, determined by the seed and the position.
CARAVAN_INLINE uint64_t RandomBelow(uint64_t seed, int position, uint64_t total) {
  const uint64_t random = Scramble(Scramble(seed) + 0x9e3779b97f4a7c15 * (static_cast<uint64_t>(position) + 1));
  return static_cast<uint64_t>(static_cast<__uint128_t>(random) * total >> 64);
}

}  // namespace caravan::kernels::sampling
