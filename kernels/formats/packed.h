#pragma once

#include "kernels/formats/mxfp4.h"

namespace caravan::kernels::formats {

// Safetensors checkpoints keep 4-bit values in one tensor, the even column in the low nibble, and scales in another.
struct PackedNibbles {
  CARAVAN_INLINE static int64_t ScaleIndex(int row, int block, int cols) { return int64_t{row} * (cols / 32) + block; }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) { return Fields(b.Word(4 * (q / 2)), 4 * (q % 2), 4); }
};

struct Int4Packed : PackedNibbles {
  static constexpr Layout kLayout{.name = "INT4_PACKED", .values = 32, .bytes = 16, .scale_entry_bytes = 2};
  static constexpr Coding kCoding{.values = 32, .code_max = 15, .zero = 8, .interleaved = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return b.Float(b.ScaleEntry() << 16); }
};

struct Mxfp4Packed : PackedNibbles {
  static constexpr Layout kLayout{.name = "MXFP4_PACKED", .values = 32, .bytes = 16, .scale_entry_bytes = 1};
  static constexpr Coding kCoding{.values = 32, .code_max = 24, .zero = 12, .interleaved = true};
  CARAVAN_INLINE static auto Scale(const auto& b) { return Mxfp4::HalfPower(b, b.ScaleEntry()); }
  CARAVAN_INLINE static auto Codes(const auto& b, int q) {
    return b.template Lookup<kE2m1Codes>(PackedNibbles::Codes(b, q));
  }
};

}  // namespace caravan::kernels::formats
