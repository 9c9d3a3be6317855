// E4M3 values.
#pragma once

#include "kernels/cuda/gpu/common.cuh"

namespace caravan::kernels::cuda {

inline constexpr float kLargestFp8 = 448;

// Rounds a magnitude of at most 448 to nearest. Adding a power of two rounds away the bits that E4M3 lacks.
CARAVAN_DEVICE uint8_t ToFp8(float x) {
  const float rounder = __uint_as_float(__float_as_uint(fmaxf(fabsf(x), 0x1p-6F)) & 0x7f800000) * 0x1p20F;
  const float rounded = fminf(fabsf(x) + rounder - rounder, kLargestFp8);
  return (PackHalves(rounded / 256, 0) >> 7 & 0x7f) | (x < 0 ? 0x80 : 0);
}

// Converts the E4M3 values in bytes 1 and 3 to two halves, each 1/256 of its value.
CARAVAN_DEVICE uint32_t WidenFp8(uint32_t bytes) { return (bytes & 0x80008000) | (bytes >> 1 & 0x3f803f80); }

CARAVAN_DEVICE float FromFp8(uint32_t byte) { return HalfValue(WidenFp8(byte << 8)) * 256; }

}  // namespace caravan::kernels::cuda
