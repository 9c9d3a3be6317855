#pragma once

#include "kernels/formats/grid.h"

namespace caravan::kernels::formats {

// Half of the published levels, so that twice as many products fit a 16-bit sum.
inline constexpr NibbleTable kIq3XxsCodes = SignedLevels<2, 6, 10, 14, 18, 22, 26, 31>();
inline constexpr NibbleTable kIq3SCodes = SignedLevels<1, 3, 5, 7, 9, 11, 13, 15>();

struct Iq3Xxs {
  static constexpr Layout kLayout{.name = "IQ3_XXS", .ggml_id = 18, .values = 256, .bytes = 98, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 31, .code_max = 62, .zero = 31};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.5F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return OddScales(JoinBytes([&](int k) { return b.Word(66 + 16 * w + 4 * k) >> 28; }));
  }
  using Grid = Codebook<kIq3XxsGrid, 64>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) { return b.Byte(2 + e); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto signs = EvenSignNibbles(Field(b.Word(66 + 4 * (q / 8)), 7 * (q / 2 % 4), 7));
    return b.template Lookup<kIq3XxsCodes>(Entry<Iq3Xxs>(b, q) | Fields(signs, 4 * (q % 2), 4));
  }
};

struct Iq3S {
  static constexpr Layout kLayout{.name = "IQ3_S", .ggml_id = 21, .values = 256, .bytes = 110, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 31, .code_max = 30, .zero = 15};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return OddScalesFromNibbles(b.Short(106 + 2 * w)); }
  using Grid = Codebook<kIq3SGrid, 64>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) {
    return b.Byte(2 + e) | Field(b.Word(66 + 4 * (e / 32)), e % 32, 1, 8);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto signs = SpreadBits(Field(b.Word(74 + 4 * (q / 8)), 4 * (q % 8), 4)) << 3;
    return b.template Lookup<kIq3SCodes>(Entry<Iq3S>(b, q) | signs);
  }
};

}  // namespace caravan::kernels::formats
