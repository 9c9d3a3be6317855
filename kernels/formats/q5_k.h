#pragma once

#include "kernels/formats/q4_k.h"

namespace caravan::kernels::formats {

// Q4_K with a fifth bit.
struct Q5K : Q4K {
  static constexpr Layout kLayout{.name = "Q5_K", .ggml_id = 13, .values = 256, .bytes = 176};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 63, .code_max = 31, .minimums = true};
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return Nibbles(b, 48, q) | SplitBits(b, 16, q, 4); }
};

}  // namespace caravan::kernels::formats
