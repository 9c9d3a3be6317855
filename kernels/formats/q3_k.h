#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q3K {
  static constexpr Layout kLayout{.name = "Q3_K", .ggml_id = 11, .values = 256, .bytes = 110};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = -32, .code_max = 7, .zero = 4};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(108); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) {
    return SubtractFromBytes(Fields(b.Word(96 + 4 * (w % 2)), 4 * (w / 2), 4) | Fields(b.Word(104), 2 * w, 2, 4), 32);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return SplitPairs(b, 32, q) | SplitBits(b, 0, q, 2); }
};

}  // namespace caravan::kernels::formats
