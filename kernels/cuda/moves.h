// Copies of rows within a GPU, and to and from it. They are all kernels, using pinned memory for the host's side, so
// that they can be captured in a CUDA graph.
#pragma once

#include <span>

#include "kernels/cuda/gpu/rowwise.h"
#include "kernels/cuda/memory.h"

namespace caravan::kernels::cuda {

inline View ViewOf(const Heads& heads) { return {heads.first.data, heads.first.stride, heads.stride}; }
inline View ViewOf(const Rows& rows) { return {rows.data, rows.stride}; }
inline Heads OneHead(const Rows& rows) { return {rows, 1, 0}; }
inline Heads SliceRows(const Heads& heads, int first, int count) {
  return {heads.first.Slice(first, count), heads.count, heads.stride};
}

// Whether every head of every row can be read four floats at a time.
inline bool IsAligned(const Heads& heads) {
  return reinterpret_cast<uintptr_t>(heads.first.data) % 16 == 0 && heads.first.stride % 4 == 0 &&
         (heads.count == 1 || heads.stride % 4 == 0);
}

// Applies an elementwise operation to rows. `sources`, the input row of each output row, is in the GPU's memory.
void Map(Queue& queue, MapArgs::Kind kind, const Rows& in, const Rows& out, const int* sources = nullptr);

// `kind` says whether to copy or to add.
void WriteRows(Queue& queue, std::span<const float> host, const Rows& out, MapArgs::Kind kind);
Status ReadRows(Queue& queue, const Rows& in, std::span<float> host);

// Copies `bytes`, which must be a multiple of 4.
void CopyBytes(Queue& queue, const std::byte* in, std::byte* out, int64_t bytes);

// Calls `fill` with host memory whose bytes then go to `memory`, and returns their address there.
std::byte* Upload(Queue& queue, Memory& memory, int64_t bytes, const auto& fill) {
  bytes = RoundUp(bytes, 16);
  std::byte* const out = memory.ReserveScratch(bytes);
  std::byte* const pinned = queue.PinnedScratch(bytes);
  fill(pinned);
  CopyBytes(queue, pinned, out, bytes);
  return out;
}

}  // namespace caravan::kernels::cuda
