#pragma once

#include "kernels/formats/grid.h"

namespace caravan::formats {

inline constexpr NibbleTable kIq2Codes = SignedLevels<8, 25, 43>();

struct Iq2Xxs {
  static constexpr Layout kLayout{.name = "IQ2_XXS", .ggml_id = 16, .values = 256, .bytes = 66, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 31, .code_max = 86, .zero = 43};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.125F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return OddScales(JoinBytes([&](int k) { return b.Word(6 + 32 * w + 8 * k) >> 28; }));
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const int group = 2 + 8 * (q / 8);
    const auto entry = b.template Gather<kIq2XxsGrid>(b.Byte(group + q / 2 % 4));
    return GridCodes<kIq2Codes>(b, entry | EvenSignNibbles(Field(b.Word(group + 4), 7 * (q / 2 % 4), 7)), q);
  }
};

struct Iq2Xs {
  static constexpr Layout kLayout{.name = "IQ2_XS", .ggml_id = 17, .values = 256, .bytes = 74, .lead = 2};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = 31, .code_max = 86, .zero = 43};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0) * 0.125F; }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return OddScalesFromNibbles(b.Short(66 + 2 * w)); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto both = b.Short(2 + 2 * (q / 2));
    return GridCodes<kIq2Codes>(b, b.template Gather<kIq2XsGrid>(both & 511) | EvenSignNibbles(both >> 9), q);
  }
};

struct Iq2S : Iq2Xs {
  static constexpr Layout kLayout{.name = "IQ2_S", .ggml_id = 22, .values = 256, .bytes = 82, .lead = 2};
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return OddScalesFromNibbles(b.Short(74 + 2 * w)); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto index = b.Byte(2 + q / 2) | Field(b.Word(66 + 4 * (q / 32)), 2 * (q / 2 % 16), 2) << 8;
    return GridCodes<kIq2Codes>(b, b.template Gather<kIq2SGrid>(index) | SignNibbles(b.Byte(34 + q / 2)), q);
  }
};

}  // namespace caravan::formats
