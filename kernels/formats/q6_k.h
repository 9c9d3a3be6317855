#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q6K {
  static constexpr Layout kLayout{.name = "Q6_K", .ggml_id = 14, .values = 256, .bytes = 210};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = -128, .code_max = 63, .zero = 32};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(208); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return b.Word(192 + 4 * w); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return Fields(b.Word(64 * (q / 32) + 4 * (q % 16)), 4 * (q / 16 % 2), 4) | SplitPairs(b, 128, q, 4);
  }
};

}  // namespace caravan::kernels::formats
