// The types that the host and the kernels share. Headers in this folder are read by both compilers, and .cuh files by
// nvcc alone. A kernel's arguments have no padding, since launches are compared byte by byte to find their graph.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/formats/block.h"

namespace caravan::kernels::cuda {

inline constexpr int kWarp = 32;

// A *piece* is the 128 floats that a warp works on at a time, four to a lane.
inline constexpr int kPiece = 4 * kWarp;

// How a kernel depends on those launched before it. From compute capability 9.0, programmatic dependent launch lets it
// start before they have ended.
enum class LaunchMode : int {
  kFirstConcurrent,  // waits for them, and only then lets the next kernel start, which runs concurrently
  kSerial,           // waits for them; the next kernel may start at once, since it waits too
  kConcurrent,       // is independent of the kernels back to and including the last kFirstConcurrent
};

inline constexpr int kMaxArgumentBytes = 512;

template <class Args>
using Kernel = void (*)(Args, LaunchMode);

// Rows of floats, which may be divided into heads.
struct View {
  float* data = nullptr;
  int64_t stride = 0;
  int64_t head_stride = 0;

  CARAVAN_INLINE float* At(int row, int head = 0) const { return data + row * stride + head * head_stride; }
};

// The batch, as kernels see it.
struct RowInfo {
  int position;
  int first_page;  // where its sequence starts in the list of pages
};
struct SequenceInfo {
  int first_row;
  int count;
  int position;
  int slot;
};
struct BatchView {
  const RowInfo* rows = nullptr;
  const SequenceInfo* sequences = nullptr;
  const int* pages = nullptr;
};

CARAVAN_INLINE constexpr int Ceil(int value, int divisor) { return (value + divisor - 1) / divisor; }

}  // namespace caravan::kernels::cuda
