#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q2K {
  static constexpr Layout kLayout{.name = "Q2_K", .ggml_id = 10, .values = 256, .bytes = 84};
  static constexpr Coding kCoding{.values = 256, .group = 16, .scale_max = 15, .code_max = 3, .minimums = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(80); }
  CARAVAN_INLINE static auto MinScale(const auto& b) { return b.Half(82); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return Fields(b.Word(4 * w), 0, 4); }
  CARAVAN_INLINE static auto GroupMins(const auto& b, int w) { return Fields(b.Word(4 * w), 4, 4); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return SplitPairs(b, 16, q); }
};

}  // namespace caravan::kernels::formats
