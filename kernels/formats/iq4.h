#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

// Sixteen uneven levels, plus 128.
inline constexpr NibbleTable kIq4Codes{{1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}};

struct Iq4Nl {
  static constexpr Layout kLayout{.name = "IQ4_NL", .ggml_id = 20, .values = 32, .bytes = 18, .lead = 2};
  static constexpr Coding kCoding{.values = 32, .code_max = 255, .zero = 128};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return b.template Lookup<kIq4Codes>(SplitNibbles(b, 2, q)); }
};

struct Iq4Xs {
  static constexpr Layout kLayout{.name = "IQ4_XS", .ggml_id = 23, .values = 256, .bytes = 136};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = -32, .code_max = 255, .zero = 128};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    const auto scale = [&](int k) { return Field(b.Short(4 + 2 * w), 4 * k, 4) | Field(b.Byte(2 + w), 2 * k, 2) << 4; };
    return SubtractFromBytes(JoinBytes(scale), 32);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return b.template Lookup<kIq4Codes>(SplitNibbles(b, 8 + 16 * (q / 8), q % 8));
  }
};

}  // namespace caravan::kernels::formats
