// What weights take of a GPU's memory. A planner needs no CUDA to know it.
#pragma once

#include "base/arithmetic.h"
#include "base/vocabulary.h"
#include "kernels/format.h"

namespace caravan::cuda {

// The driver hands out large allocations in pages of this size, and packs small ones into such pages.
inline constexpr int64_t kDriverPageBytes = 2 << 20;

constexpr int64_t AllocationBytes(int64_t bytes) {
  return RoundUp(bytes, bytes > kDriverPageBytes / 2 ? kDriverPageBytes : 512);
}

// Weights travel in pieces of at most this size, through a buffer on the GPU and a ring of pinned ones.
inline constexpr int64_t kUploadBytes = 32 << 20;
inline constexpr int kUploadBuffers = 3;

// Experts in RAM visit the GPU, to serve a prompt, this many at a time.
inline constexpr int kVisitingExperts = 16;

// Weights for products in Precision::kFloat are held as float32.
int64_t PlacedBytes(const Format& format, int rows, int cols, Precision precision);

}  // namespace caravan::cuda
