#pragma once

#include "kernels/formats/mxfp4.h"

namespace caravan::formats {

// E2M1 values with an unsigned E4M3 scale for each 16. Those scales span too much for an integer coding.
struct Nvfp4 {
  static constexpr Layout kLayout{.name = "NVFP4", .ggml_id = 40, .values = 64, .bytes = 36, .fits_bf16 = true};
  CARAVAN_INLINE static auto Value(const auto& b, int i) {
    const auto codes =
        b.template Lookup<kE2m1Codes>(Fields(b.Word(4 + 8 * (i / 16) + 4 * (i / 4 % 2)), 4 * (i / 8 % 2), 4));
    // In an F16, an E4M3's bits give its value over 256. The codes are doubled.
    const auto scale = b.HalfIn((b.Byte(i / 16) & 0x7f) << 7, 0) * 128.0F;
    return (b.Float(Field(codes, 8 * (i % 4), 8) | 0x4b000000) - (0x1p23F + 12)) * scale;
  }
};

}  // namespace caravan::formats
