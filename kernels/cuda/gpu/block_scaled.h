// The arguments of the kernels around cuBLASLt's block-scaled product.
#pragma once

#include "kernels/cuda/gpu/product.h"

namespace caravan::kernels::cuda {

// Such a product's rows, tokens and columns are padded with zeros to whole tiles of its scales.
inline constexpr int kScaleTileSide = 128;
inline constexpr int kScaleBlock = 32;

// An input is the sum of this many MXFP8 terms, each quantizing the residual of the previous one. Two are about as
// precise as F16.
inline constexpr int kInputTerms = 2;

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

// Rows of E4M3 values, and their scales in cuBLAS's order.
struct ScaledRows {
  uint8_t* values;
  uint8_t* scales;
  int rows;
  int columns;

  CARAVAN_INLINE int64_t ValueBytes() const { return int64_t{rows} * columns; }
  CARAVAN_INLINE int64_t Bytes() const { return ValueBytes() + ValueBytes() / kScaleBlock; }
};

struct UntileArgs {
  const std::byte* strips;
  ScaledRows out;
  int64_t strip_count;  // the strips that exist; any further rows of `out` are zeros
};

// Token t becomes kInputTerms rows of `out`, starting at row t * kInputTerms.
struct QuantizeInputArgs {
  View in;
  ScaledRows out;
  int tokens;
  int width;
};

struct SumTermsArgs {
  const float* sums;  // [token][term][row]
  View out;
  int64_t stride;  // of a term
  int rows;
  Epilogue epilogue;  // any but kGated
  Activation activation;
  int unused = 0;
};

#pragma GCC diagnostic pop

inline constexpr int kUntileThreads = 128;  // each moves 16 values

extern const Kernel<UntileArgs> kUntileKernel;                // grid: tiles, strips of `out`
extern const Kernel<QuantizeInputArgs> kQuantizeInputKernel;  // grid: tokens of `out`, chunks of its columns
extern const Kernel<SumTermsArgs> kSumTermsKernel;            // grid: tokens, chunks of rows

}  // namespace caravan::kernels::cuda
