#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

struct F32 {
  static constexpr Layout kLayout{.name = "F32", .ggml_id = 0, .bytes = 4};
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return b.Float(b.Word(4 * i)); }
};

struct F16 {
  static constexpr Layout kLayout{.name = "F16", .ggml_id = 1, .bytes = 2};
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return b.Half(2 * i); }
};

struct Bf16 {
  static constexpr Layout kLayout{.name = "BF16", .ggml_id = 30, .bytes = 2, .fits_bf16 = true};
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return b.Float(b.Short(2 * i) << 16); }
};

}  // namespace caravan::kernels::formats
