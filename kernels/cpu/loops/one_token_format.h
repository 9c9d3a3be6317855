// One token cannot share the cost of unpacking, so a format may be restated for that loop in a way that is cheaper and
// gives the same bits.
#pragma once

#include "kernels/cpu/simd/lanes.h"
#include "kernels/formats/q2_k.h"

namespace caravan::cpu {

template <class Format>
struct OneTokenFormat : Format {};

// Codes in bits 2 and 3 of a nibble are not shifted down, so they count fourfold. The other groups' scales are raised
// to match, and the block's scale is lowered. That saves half of the shifts.
template <>
struct OneTokenFormat<formats::Q2K> : formats::Q2K {
  static constexpr formats::Coding kCoding{
      .values = 256, .group = 16, .scale_max = 60, .code_max = 12, .minimums = true};

  CARAVAN_INLINE static auto Scale(const auto& b) { return Q2K::Scale(b) * 0.25F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    using Words = decltype(b.Word(0));
    using Shorts = typename VectorOf<uint16_t, sizeof(Words) / 2>::Type;
    return Words(Shorts(Q2K::GroupScales(b, w)) * Shorts(Words{} + 0x00010004));
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return formats::SplitPairs(b, 16, q, 2 * (q / 8 % 2)); }
};

}  // namespace caravan::cpu
