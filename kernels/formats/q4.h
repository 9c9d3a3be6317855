#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q4_0 {
  static constexpr Layout kLayout{.name = "Q4_0", .ggml_id = 2, .values = 32, .bytes = 18, .lead = 2};
  static constexpr Coding kCoding{.values = 32, .code_max = 15, .zero = 8};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return SplitNibbles(b, 2, q); }
};

struct Q4_1 {
  static constexpr Layout kLayout{.name = "Q4_1", .ggml_id = 3, .values = 32, .bytes = 20};
  static constexpr Coding kCoding{.values = 32, .code_max = 15, .minimums = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto MinScale(const auto& b) { return -b.Half(2); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return SplitNibbles(b, 4, q); }
};

}  // namespace caravan::kernels::formats
