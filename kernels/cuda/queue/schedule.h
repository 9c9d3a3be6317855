// Decides which launches may run concurrently, from the memory that each reads and writes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/gpu/launch.h"
#include "kernels/rows.h"

namespace caravan::kernels::cuda {

// The first `width` bytes of each `period` from `begin` to `end`; all of them if the period is 0.
struct Region {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  int64_t period = 0;
  int64_t width = 0;

  Region() = default;
  Region(const void* data, int64_t bytes) : begin(reinterpret_cast<uintptr_t>(data)), end(begin + bytes) {}
  Region(const Heads& heads);                              // NOLINT(google-explicit-constructor)
  Region(const Rows& rows) : Region(Heads{rows, 1, 0}) {}  // NOLINT(google-explicit-constructor)

  // May return true for regions that only interleave.
  bool Overlaps(const Region& other) const;
};

// The memory that a launch reads and writes. Weights, which no launch writes, are left out.
struct Access {
  std::array<Region, 3> reads;
  std::array<Region, 3> writes;
  bool streams_weights = false;  // it can prefetch weights, so it gains most from starting early

  // Conflicts with other launches. It is for a kernel that could not run concurrently with any anyway.
  static Access Everything() { return {{}, {Region(nullptr, INT64_MAX)}}; }

  bool Writes(const Region& region) const;
  bool ConflictsWith(const Access& other) const;
};

struct Scheduled {
  int launch;
  LaunchMode mode;
};

// An order of launches with the same effect as the given one, in which each runs as early as it can.
std::vector<Scheduled> Schedule(std::span<const Access> launches);

}  // namespace caravan::kernels::cuda
