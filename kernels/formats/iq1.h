#pragma once

#include "kernels/formats/grid.h"

namespace caravan::kernels::formats {

// Eight times the codebook's value, plus or minus 1, plus 9.
inline constexpr NibbleTable kIq1Codes{{2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16}};

struct Iq1S {
  static constexpr Layout kLayout{.name = "IQ1_S", .ggml_id = 19, .values = 256, .bytes = 50, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 15, .code_max = 18, .zero = 9};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.125F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return OddScales(JoinBytes([&](int k) { return Field(b.Short(34 + 8 * w + 2 * k), 12, 3); }));
  }
  using Grid = Codebook<kIq1Grid, 32>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) {
    return b.Byte(2 + e) | Field(b.Word(34 + 4 * (e / 8)), 16 * (e / 4 % 2) + 3 * (e % 4), 3, 8);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return GridCodes<kIq1Codes>(b, Entry<Iq1S>(b, q / 2) | (-(b.Short(34 + 2 * (q / 8)) >> 15) & kSignBits), q);
  }
};

struct Iq1M {
  static constexpr Layout kLayout{.name = "IQ1_M", .ggml_id = 29, .values = 256, .bytes = 56};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = 15, .code_max = 18, .zero = 9};
  // The scale is an F16 whose four nibbles are the top nibbles of the four 16-bit words of group scales.
  CARAVAN_INLINE static auto Scale(const auto& b) {
    const auto nibble = [&](int k) { return b.Short(48 + 2 * k) >> 12 << (4 * k); };
    return b.HalfIn(nibble(0) | nibble(1) | nibble(2) | nibble(3), 0) * 0.125F;
  }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return OddScales(JoinBytes([&](int k) { return Field(b.Short(48 + 2 * w), 3 * k, 3); }));
  }
  using Grid = Codebook<kIq1Grid, 32>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) {
    return b.Byte(e) | Field(b.Word(32 + 4 * (e / 8)), 4 * (e % 8), 3, 8);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto negative = -Field(b.Word(32 + 4 * (q / 16)), 4 * (q / 2 % 8) + 3, 1);
    return GridCodes<kIq1Codes>(b, Entry<Iq1M>(b, q / 2) | (negative & kSignBits), q);
  }
};

}  // namespace caravan::kernels::formats
