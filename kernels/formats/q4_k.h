#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Q4K {
  static constexpr Layout kLayout{.name = "Q4_K", .ggml_id = 12, .values = 256, .bytes = 144};
  static constexpr Coding kCoding{.values = 256, .group = 32, .scale_max = 63, .code_max = 15, .minimums = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(0); }
  CARAVAN_INLINE static auto MinScale(const auto& b) { return b.Half(2); }
  CARAVAN_INLINE static auto GroupScales(const auto& b, int w) { return SixBits(b, 0, w); }
  CARAVAN_INLINE static auto GroupMins(const auto& b, int w) { return SixBits(b, 1, w); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return Nibbles(b, 16, q); }

 protected:
  // Groups 0 to 3 have their scales in the word at 4 and their minimums in the word at 8. The top two bits of those
  // bytes complete the nibbles that the word at 12 holds for groups 4 to 7.
  CARAVAN_INLINE static auto SixBits(const auto& b, int which, int w) {
    const auto first = b.Word(4 + 4 * which);
    return w == 0 ? Fields(first, 0, 6) : Fields(b.Word(12), 4 * which, 4) | Fields(first, 6, 2, 4);
  }
  CARAVAN_INLINE static auto Nibbles(const auto& b, int offset, int q) {
    return Fields(b.Word(offset + 32 * (q / 16) + 4 * (q % 8)), 4 * (q / 8 % 2), 4);
  }
};

}  // namespace caravan::kernels::formats
