#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q1_0 {
  static constexpr Layout kLayout{.name = "Q1_0", .ggml_id = 41, .values = 128, .bytes = 18, .lead = 2};
  static constexpr Coding kCoding{.values = 128, .code_max = 2, .zero = 1};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return SpreadBits(Field(b.Word(2 + 4 * (q / 8)), 4 * (q % 8), 4)) << 1;
  }
};

}  // namespace caravan::kernels::formats
