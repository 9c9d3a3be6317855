// Helpers for all kernels. Kernels are compiled without FMA contraction, so that shared arithmetic gives the same bits
// wherever it is inlined. Their loads bypass the L1 cache, which may be stale for a kernel that starts early.
#pragma once

#include "kernels/cuda/gpu/launch.h"
#include "kernels/cuda/gpu/ptx.cuh"

namespace caravan::kernels::cuda {

inline constexpr uint32_t kAllLanes = 0xffffffff;

CARAVAN_DEVICE int Thread() { return threadIdx.x; }
CARAVAN_DEVICE int Threads() { return blockDim.x; }
CARAVAN_DEVICE int Lane() { return threadIdx.x % kWarp; }
CARAVAN_DEVICE int Warp() { return threadIdx.x / kWarp; }
CARAVAN_DEVICE int Warps() { return blockDim.x / kWarp; }

// Implements a kernel's LaunchMode with programmatic dependent launch. Until Await(), the kernel may read weights but
// must touch no other global memory.
class GridDependency {
 public:
  CARAVAN_DEVICE explicit GridDependency(LaunchMode mode) : mode_(mode) {
    if (mode != LaunchMode::kFirstConcurrent) StartNextKernel();
  }

  CARAVAN_DEVICE void Await() const {
    if (mode_ != LaunchMode::kConcurrent) AwaitEarlierKernels();
    if (mode_ == LaunchMode::kFirstConcurrent) StartNextKernel();
  }

  // The next kernel waits only for this one, so this one must not end before the kernels that are concurrent with it.
  CARAVAN_DEVICE ~GridDependency() {
    if (mode_ == LaunchMode::kConcurrent && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0)
      AwaitEarlierKernels();
  }

 private:
  LaunchMode mode_;
};

// A GridDependency that waits at once, for a kernel with no work to do beforehand.
struct AwaitedGridDependency : GridDependency {
  CARAVAN_DEVICE explicit AwaitedGridDependency(LaunchMode mode) : GridDependency(mode) { Await(); }
};

// Calls `visit` with each index, as a constant once it is inlined, so that arrays stay in registers.
template <int kCount>
CARAVAN_DEVICE void Unroll(auto visit) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) visit(i);
}

struct Plus {
  CARAVAN_DEVICE auto operator()(auto a, auto b) const { return a + b; }
};
struct Larger {
  CARAVAN_DEVICE auto operator()(auto a, auto b) const { return max(a, b); }
};

// Reduces over each aligned group of `kLanes` lanes, all of which get the result.
template <int kLanes = kWarp, class T>
CARAVAN_DEVICE T WarpReduce(T value, auto join) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = join(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

CARAVAN_DEVICE float WarpSum(float value) { return WarpReduce(value, Plus()); }

template <class T>
CARAVAN_DEVICE T BlockReduce(T value, auto join) {
  __shared__ T partial[kWarp];
  value = WarpReduce(value, join);
  __syncthreads();
  if (Lane() == 0) partial[Warp()] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < Warps(); ++warp) value = join(value, partial[warp]);
  return value;
}

// An exclusive prefix sum over the block's threads.
template <class T>
CARAVAN_DEVICE T BlockPrefix(T value) {
  __shared__ T totals[kWarp];
  T through = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T below = __shfl_up_sync(kAllLanes, through, distance);
    if (Lane() >= distance) through += below;
  }
  __syncthreads();
  if (Lane() == kWarp - 1) totals[Warp()] = through;
  __syncthreads();
  for (int warp = 0; warp < Warp(); ++warp) through += totals[warp];
  return through - value;
}

CARAVAN_DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
CARAVAN_DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
CARAVAN_DEVICE float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }

CARAVAN_DEVICE float Dot(float4 a, float4 b, float sum = 0) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

CARAVAN_DEVICE float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

CARAVAN_DEVICE bool IsWholeQuad(const float* row, int column, int width) {
  return column + 4 <= width && reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0;
}

// Four floats from `column`, a multiple of 4. Those past `width` are 0.
CARAVAN_DEVICE float4 LoadQuad(const float* row, int column, int width) {
  if (IsWholeQuad(row, column, width)) return *reinterpret_cast<const float4*>(row + column);
  const auto at = [&](int i) { return column + i < width ? row[column + i] : 0.0F; };
  return {at(0), at(1), at(2), at(3)};
}

CARAVAN_DEVICE void ForEachInQuad(float* row, int column, int width, float4 v, auto put) {
  if (column < width) put(row + column, v.x);
  if (column + 1 < width) put(row + column + 1, v.y);
  if (column + 2 < width) put(row + column + 2, v.z);
  if (column + 3 < width) put(row + column + 3, v.w);
}

CARAVAN_DEVICE void StoreQuad(float* row, int column, int width, float4 v) {
  if (IsWholeQuad(row, column, width)) {
    *reinterpret_cast<float4*>(row + column) = v;
  } else {
    ForEachInQuad(row, column, width, v, [](float* out, float value) { *out = value; });
  }
}

// Adds atomically, so as not to wait for the old values. Each value has one writer, so the result is deterministic.
CARAVAN_DEVICE void AddQuad(float* row, int column, int width, float4 v) {
  if (IsWholeQuad(row, column, width)) {
    AddToGlobal(row + column, v);
  } else {
    ForEachInQuad(row, column, width, v, [](float* out, float value) { atomicAdd(out, value); });
  }
}

// One over a root mean square, from the sums of the squares of its pieces. A whole warp calls this.
CARAVAN_DEVICE float InverseRms(const float* piece_squares, int width, float epsilon) {
  float sum = 0;
  for (int piece = Lane(); piece < Ceil(width, kPiece); piece += kWarp) sum += piece_squares[piece];
  return rsqrtf(__fdividef(WarpSum(sum), static_cast<float>(width)) + epsilon);
}

// Byte offset of a line's 16-byte chunk in shared memory, such that eight lines' chunks fall in different banks.
CARAVAN_DEVICE int Swizzled(int line, int chunk, int line_bytes) {
  return line * line_bytes + (chunk ^ (line & 7)) * 16;
}

}  // namespace caravan::kernels::cuda
