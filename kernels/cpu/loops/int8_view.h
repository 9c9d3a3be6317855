// Formats as the int8 loops see them, where that differs from their definitions.
#pragma once

#include "kernels/cpu/simd/lanes.h"
#include "kernels/formats/nvfp4.h"
#include "kernels/formats/q2_k.h"
#include "kernels/formats/ternary.h"

namespace caravan::kernels::cpu {

template <class Format>
struct Int8View : Format {};

// Each group has an integer sum of its own.
template <>
struct Int8View<formats::Nvfp4> : formats::Nvfp4 {
  static constexpr formats::Coding kCoding{.values = 64, .group = 16, .code_max = 24, .zero = 12, .float_groups = true};

  CARAVAN_INLINE static auto Scale(const auto& b) { return decltype(b.Half(0)){} + Nvfp4::Scale(b); }
};

// Extracts the base-3 digits without widening the bytes. Each byte is offset by -128 for the signed comparisons, and
// multiplying by 3 modulo 256 preserves that offset.
template <>
struct Int8View<formats::Tq1_0> : formats::Tq1_0 {
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    using Words = decltype(b.Word(0));
    using Bytes = typename VectorOf<uint8_t, sizeof(Words)>::Type;
    using SignedBytes = typename VectorOf<int8_t, sizeof(Words)>::Type;
    auto fraction = Bytes(b.Word(WordOf(q))) ^ 0x80;
    Repeat<4>([&](int place) CARAVAN_INLINE_LAMBDA { fraction += place < PlaceOf(q) ? fraction + fraction : Bytes{}; });
    return Words(-(SignedBytes(fraction) > 85 - 128) - (SignedBytes(fraction) > 170 - 128));
  }
};

// A few tokens cannot amortize the cost of unpacking, so their loop may use a cheaper view that gives the same bits.
template <class Format>
struct FusedView : Format {};

// Codes in bits 2 and 3 of a nibble are not shifted down, so they count fourfold. The other groups' scales are raised
// to match, and the block's scale is lowered. That saves half of the shifts.
template <>
struct FusedView<Int8View<formats::Q2K>> : formats::Q2K {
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

}  // namespace caravan::kernels::cpu
