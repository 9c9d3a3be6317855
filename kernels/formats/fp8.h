#pragma once

#include "kernels/formats/block.h"

namespace caravan::formats {

// E4M3 value i of a block, over 256: its bits, moved into an F16, give exactly that, subnormals included.
CARAVAN_INLINE auto E4m3Over256(const auto& b, int i) {
  const auto word = b.Word(i / 4 * 4);
  const auto bytes = i % 2 == 0 ? word << 8 : word;
  return b.HalfIn((bytes & 0x80008000U) | (bytes >> 1 & 0x3f803f80U), i / 2 % 2);
}

// E4M3 values with an E8M0 scale for each 32, the scales in row order.
struct Mxfp8 {
  static constexpr Layout kLayout{.name = "MXFP8", .values = 32, .bytes = 32, .apart_bytes = 1, .fits_bf16 = true};
  CARAVAN_INLINE static int64_t ApartIndex(int row, int block, int cols) { return int64_t{row} * (cols / 32) + block; }
  CARAVAN_INLINE static auto Value(const auto& b, int i) {
    return E4m3Over256(b, i) * (b.Float(b.Apart() << 23) * 256.0F);
  }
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
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return E4m3Over256(b, i) * (b.Float(b.Apart()) * 256.0F); }
};

}  // namespace caravan::formats
