#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

// Twice each E2M1 value, plus 12.
inline constexpr NibbleTable kE2m1Codes{{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}};

// GGUF's order: the scale, then values i and i + 16 in byte i.
struct Mxfp4 {
  static constexpr Layout kLayout{.name = "MXFP4", .ggml_id = 39, .values = 32, .bytes = 17, .lead = 1};
  static constexpr Coding kCoding{.values = 32, .code_max = 24, .zero = 12};
  CARAVAN_INLINE static auto Scale(const auto& b) { return HalfPower(b, b.Byte(0)); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return b.template Lookup<kE2m1Codes>(SplitNibbles(b, 1, q));
  }

  // Half of an E8M0 scale. The two smallest are subnormal.
  CARAVAN_INLINE static auto HalfPower(const auto& b, auto exponent) {
    return b.Float(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
  }
};

}  // namespace caravan::kernels::formats
