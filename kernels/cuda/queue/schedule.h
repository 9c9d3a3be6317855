// Decides which launches may run beside each other, from the memory that each reads and writes.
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

  // May say yes for regions that only interleave.
  bool Meets(const Region& other) const;
};

// Weights, which no launch writes, are left out.
struct Access {
  std::array<Region, 3> reads;
  std::array<Region, 3> writes;
  bool streams_weights = false;  // so it gains most from starting early

  // For a launch that nothing could run beside anyway.
  static Access Everything() { return {{}, {Region(nullptr, INT64_MAX)}}; }

  bool Writes(const Region& region) const;
  bool ConflictsWith(const Access& other) const;
};

struct Scheduled {
  int launch;
  Order order;
};

// An order of launches with the same effect as the given one, in which each runs as early as it can.
std::vector<Scheduled> Schedule(std::span<const Access> launches);

}  // namespace caravan::kernels::cuda
