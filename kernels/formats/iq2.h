#pragma once

#include "kernels/formats/grid.h"

namespace caravan::kernels::formats {

inline constexpr NibbleTable kIq2Codes = SignedLevels<8, 25, 43>();

struct Iq2Xxs {
  static constexpr Layout kLayout{.name = "IQ2_XXS", .ggml_id = 16, .values = 256, .bytes = 66, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 31, .code_max = 86, .zero = 43};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.125F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return OddScales(JoinBytes([&](int k) { return b.Word(6 + 32 * w + 8 * k) >> 28; }));
  }
  using Grid = Codebook<kIq2XxsGrid, 32>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) { return b.Byte(2 + 8 * (e / 4) + e % 4); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto signs = EvenSignNibbles(Field(b.Word(6 + 8 * (q / 8)), 7 * (q / 2 % 4), 7));
    return GridCodes<kIq2Codes>(b, Entry<Iq2Xxs>(b, q / 2) | signs, q);
  }
};

struct Iq2Xs {
  static constexpr Layout kLayout{.name = "IQ2_XS", .ggml_id = 17, .values = 256, .bytes = 74, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = 31, .code_max = 86, .zero = 43};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.125F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return OddScalesFromNibbles(b.Short(66 + 2 * w)); }
  using Grid = Codebook<kIq2XsGrid, 32>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) { return b.Short(2 + 2 * e) & 511; }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return GridCodes<kIq2Codes>(b, Entry<Iq2Xs>(b, q / 2) | EvenSignNibbles(b.Short(2 + 2 * (q / 2)) >> 9), q);
  }
};

struct Iq2S : Iq2Xs {
  static constexpr Layout kLayout{.name = "IQ2_S", .ggml_id = 22, .values = 256, .bytes = 82, .lead = 2};
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return OddScalesFromNibbles(b.Short(74 + 2 * w)); }
  using Grid = Codebook<kIq2SGrid, 32>;
  CARAVAN_INLINE static auto Index(const auto& b, int e) {
    return b.Byte(2 + e) | Field(b.Word(66 + 4 * (e / 16)), 2 * (e % 16), 2, 8);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return GridCodes<kIq2Codes>(b, Entry<Iq2S>(b, q / 2) | SignNibbles(b.Byte(34 + q / 2)), q);
  }
};

}  // namespace caravan::kernels::formats
