#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q8_0 {
  static constexpr Layout kLayout{.name = "Q8_0", .ggml_id = 8, .values = 32, .bytes = 34, .lead = 2};
  static constexpr Coding kCoding{.values = 32, .code_max = 255, .zero = 128};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return b.Word(2 + 4 * q) ^ 0x80 * kEachByte; }
};

}  // namespace caravan::kernels::formats
