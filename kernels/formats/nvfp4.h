#pragma once

#include "kernels/formats/mxfp4.h"

namespace caravan::kernels::formats {

// E2M1 values with an unsigned E4M3 scale for each 16. Those scales span too much for a block to have one integer sum.
struct Nvfp4 {
  static constexpr Layout kLayout{.name = "NVFP4", .ggml_id = 40, .values = 64, .bytes = 36, .fits_bf16 = true};
  // GroupScale() reads an E4M3's bits as an F16, which gives 1/256 of its value, and the codes are doubled: 256 / 2.
  CARAVAN_INLINE static auto Scale(const auto& /*b*/) { return 128.0F; }
  CARAVAN_INLINE static auto GroupScale(const auto& b, int g) {
    return b.HalfIn((g % 2 == 0 ? b.Word(0) << 7 : b.Word(0) >> 1) & 0x3f803f80, g / 2);
  }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return b.template Lookup<kE2m1Codes>(Fields(b.Word(4 + 8 * (q / 4) + 4 * (q % 2)), 4 * (q / 2 % 2), 4));
  }
  CARAVAN_INLINE static auto Value(const auto& b, int i) {
    const auto code = b.Float(Field(Codes(b, i / 4), 8 * (i % 4), 8) | 0x4b000000) - (0x1p23F + 12);
    return code * (GroupScale(b, i / 16) * Scale(b));
  }
};

}  // namespace caravan::kernels::formats
