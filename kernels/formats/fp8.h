#pragma once

#include "kernels/formats/block.h"

namespace caravan::formats {

// E4M3 value i of a block, times `scale`. Moved into a float's exponent and mantissa, its bits give the value times
// 2^-120, subnormals included. A scale of 256 or more, far beyond any weight, overflows and so fails loudly.
CARAVAN_INLINE auto ScaledE4m3(const auto& b, int i, auto scale) {
  const auto top = b.Word(i / 4 * 4) << (24 - 8 * (i % 4));
  return b.Float(decltype(top)(AsSigned(top) >> 4) & 0x87f00000) * (scale * 0x1p120F);
}

// E4M3 values with an E8M0 scale for each 32, the scales in row order.
struct Mxfp8 {
  static constexpr Layout kLayout{.name = "MXFP8", .values = 32, .bytes = 32, .apart_bytes = 1, .fits_bf16 = true};
  CARAVAN_INLINE static int64_t ApartIndex(int row, int block, int cols) { return int64_t{row} * (cols / 32) + block; }
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return ScaledE4m3(b, i, b.Float(b.Apart() << 23)); }
};

// The same with scales in cuBLAS's order: tiles of 128 rows by 4 scales.
struct Mxfp8Tiled : Mxfp8 {
  static constexpr Layout kLayout{
      .name = "MXFP8_TILED", .values = 32, .bytes = 32, .apart_bytes = 1, .fits_bf16 = true};
  CARAVAN_INLINE static int64_t ApartIndex(int row, int block, int cols) {
    const int64_t tile = int64_t{row / 128} * ((cols + 127) / 128) + block / 4;
    return tile * 512 + (row % 32 * 16 + row % 128 / 32 * 4 + block % 4);
  }
};

// E4M3 values with an F32 scale for each square of 128 by 128.
struct Fp8Block {
  static constexpr Layout kLayout{.name = "FP8_BLOCK", .values = 32, .bytes = 32, .apart_bytes = 4};
  CARAVAN_INLINE static int64_t ApartIndex(int row, int block, int cols) {
    return int64_t{row / 128} * ((cols + 127) / 128) + block / 4;
  }
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return ScaledE4m3(b, i, b.Float(b.Apart())); }
};

}  // namespace caravan::formats
