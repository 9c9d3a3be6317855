#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct Tq1_0 {
  static constexpr Layout kLayout{.name = "TQ1_0", .ggml_id = 34, .values = 256, .bytes = 54};
  static constexpr Coding kCoding{.values = 256, .code_max = 3, .zero = 1};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(52); }
  // A byte is a fraction whose base-3 digits are codes. Runs of 32, 16 and 4 bytes give 5, 5 and 4 digits each.
  CARAVAN_INLINE static int WordOf(int q) { return q < 40 ? 4 * (q % 8) : q < 60 ? 32 + 4 * (q % 4) : 48; }
  CARAVAN_INLINE static int PlaceOf(int q) { return q < 40 ? q / 8 : q < 60 ? (q - 40) / 4 : q - 60; }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    const auto word = b.Word(WordOf(q));
    const uint32_t power = 0x511b090301ULL >> (8 * PlaceOf(q)) & 0xff;
    const auto digits = [&](auto two) { return ((two & 0x00ff00ff) * power & 0x00ff00ff) * 3 & 0x03000300; };
    return digits(word) >> 8 | digits(word >> 8);
  }
};

struct Tq2_0 : Tq1_0 {
  static constexpr Layout kLayout{.name = "TQ2_0", .ggml_id = 35, .values = 256, .bytes = 66};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Half(64); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return SplitPairs(b, 0, q); }
};

}  // namespace caravan::kernels::formats
