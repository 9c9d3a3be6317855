// What weights take of a GPU's memory. A planner needs no CUDA to know it.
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

// Weights travel in pieces of at most this size, through a buffer on the GPU and a ring of pinned ones.
inline constexpr int64_t kUploadBytes = 32 << 20;
inline constexpr int kUploadBuffers = 3;

// Experts in RAM visit the GPU, to serve a prompt, this many at a time.
inline constexpr int kVisitingExperts = 16;

// Bounds on the partial sums of step rows, in a product and in attention.
inline constexpr int kMostStepRows = 256;  // in one product
inline constexpr int kBundleBlocks = 192;  // a product is cut into bundles until it has this many blocks of 128 rows
inline constexpr int64_t kProductPartialBytes = int64_t{sizeof(float)} * kMostStepRows * 2 * kBundleBlocks * 128;
inline constexpr int64_t kAttentionPartialBytes = 64 << 20;

// Weights for products in Precision::kFloat are held as float32.
int64_t PlacedBytes(const Format& format, int rows, int cols, Precision precision);

}  // namespace caravan::kernels::cuda
