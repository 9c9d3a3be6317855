#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

// A word at `offset` holds each value's fifth bit, and nibbles follow it.
CARAVAN_INLINE auto FiveBitCodes(const auto& b, int offset, int q) {
  return SplitNibbles(b, offset + 4, q) | SpreadBits(Field(b.Word(offset), 4 * q, 4)) << 4;
}

struct Q5_0 {
  static constexpr Layout kLayout{.name = "Q5_0", .ggml_id = 6, .values = 32, .bytes = 22, .lead = 2};
  static constexpr Coding kCoding{.values = 32, .code_max = 31, .zero = 16};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return FiveBitCodes(b, 2, q); }
};

struct Q5_1 {
  static constexpr Layout kLayout{.name = "Q5_1", .ggml_id = 7, .values = 32, .bytes = 24};
  static constexpr Coding kCoding{.values = 32, .code_max = 31, .minimums = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto MinScale(const auto& b) { return -b.Half(2); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return FiveBitCodes(b, 4, q); }
};

}  // namespace caravan::kernels::formats
