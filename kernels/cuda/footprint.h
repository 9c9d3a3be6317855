// The GPU memory that weights and scratch take. The planner can compute it without CUDA.
#pragma once

#include "base/arithmetic.h"
#include "base/inference/types.h"
#include "kernels/format.h"

namespace caravan::kernels::cuda {

// The driver hands out large allocations in pages of this size, and packs small ones into such pages.
inline constexpr int64_t kDriverPageBytes = 2 << 20;

constexpr int64_t AllocationBytes(int64_t bytes) {
  return RoundUp(bytes, bytes > kDriverPageBytes / 2 ? kDriverPageBytes : 512);
}

// A product pads each of its inputs to whole pieces of 128 values.
constexpr int64_t PaddedWidth(int values) { return RoundUp<int64_t>(values, 128); }

// Weights are uploaded in chunks of at most this size, through a ring of pinned buffers and one buffer on the GPU.
inline constexpr int64_t kUploadBytes = 32 << 20;
inline constexpr int kUploadBuffers = 3;

// For prefill, experts in RAM are streamed to the GPU this many at a time.
inline constexpr int kStreamedExperts = 16;

// Bounds on the partial sums of decode rows, in a product and in attention.
inline constexpr int kMaxDecodeRows = 256;  // in one product
inline constexpr int kSplitKBlocks = 192;   // split-K aims for this many thread blocks of 128 rows
inline constexpr int64_t kProductPartialBytes = int64_t{sizeof(float)} * kMaxDecodeRows * 2 * kSplitKBlocks * 128;
inline constexpr int64_t kAttentionPartialBytes = 64 << 20;

// Weights for products in Precision::kFloat are held as float32.
int64_t PlacedBytes(const Format& format, int rows, int cols, Precision precision);

}  // namespace caravan::kernels::cuda
