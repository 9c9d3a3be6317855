#pragma once

#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

// Blocks of 32 E4M3 values. Such a format defines ScaleBits(entry), the float that an entry of its scales stands for.
struct E4m3 {
  // Moved into a float's exponent and mantissa, a value's bits read as the value times 2^-120, subnormals included. A
  // scale of 256 or more, far beyond any weight, overflows and so fails loudly.
  static constexpr uint32_t kFloatBits = 0x87f00000;
  static constexpr float kFloatGain = 0x1p120F;

  CARAVAN_INLINE static auto Scaled(const auto& b, int i, auto scale_bits) {
    const auto top = b.Word(i / 4 * 4) << (24 - 8 * (i % 4));
    return b.Float(decltype(top)(AsSigned(top) >> 4) & uint32_t{kFloatBits}) *
           (b.Float(scale_bits) * float{kFloatGain});
  }
};

// E4M3 values with an E8M0 scale for each 32, the scales in row order.
struct Mxfp8 : E4m3 {
  static constexpr Layout kLayout{
      .name = "MXFP8", .values = 32, .bytes = 32, .scale_entry_bytes = 1, .fits_bf16 = true};
  CARAVAN_INLINE static int64_t ScaleIndex(int row, int block, int cols) { return int64_t{row} * (cols / 32) + block; }
  CARAVAN_INLINE static constexpr auto ScaleBits(auto entry) { return entry << 23; }
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return Scaled(b, i, ScaleBits(b.ScaleEntry())); }
};

// The same with scales in cuBLAS's order: tiles of 128 rows by 4 scales.
struct Mxfp8Tiled : Mxfp8 {
  static constexpr Layout kLayout{
      .name = "MXFP8_TILED", .values = 32, .bytes = 32, .scale_entry_bytes = 1, .fits_bf16 = true};
  CARAVAN_INLINE static int64_t ScaleIndex(int row, int block, int cols) {
    const int64_t tile = int64_t{row / 128} * ((cols + 127) / 128) + block / 4;
    return tile * 512 + (row % 32 * 16 + row % 128 / 32 * 4 + block % 4);
  }
};

// E4M3 values with an F32 scale for each square of 128 by 128.
struct Fp8Block : E4m3 {
  static constexpr Layout kLayout{.name = "FP8_BLOCK", .values = 32, .bytes = 32, .scale_entry_bytes = 4};
  CARAVAN_INLINE static int64_t ScaleIndex(int row, int block, int cols) {
    return int64_t{row / 128} * ((cols + 127) / 128) + block / 4;
  }
  CARAVAN_INLINE static constexpr auto ScaleBits(auto entry) { return entry; }
  CARAVAN_INLINE static auto Value(const auto& b, int i) { return Scaled(b, i, ScaleBits(b.ScaleEntry())); }
};

}  // namespace caravan::kernels::formats
