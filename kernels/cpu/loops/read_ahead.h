// Software prefetching. The loops read several rows at once, which the hardware prefetcher follows badly. These classes
// prefetch the next rows in address order, at the rate at which the current ones are consumed. A core can have only a
// few dozen cache lines in flight, so the prefetches must be spread over the whole loop to keep memory busy.
#pragma once

#include "kernels/cpu/simd/lanes.h"
#include "kernels/format.h"

namespace caravan::kernels::cpu {

// Matrix::RowBytes(), without its division by a variable.
template <class Format>
CARAVAN_INLINE int64_t RowBytes(const Matrix& matrix) {
  return int64_t{matrix.cols} / Format::kLayout.values * Format::kLayout.bytes;
}

// The bytes that one step reads from a vector of rows.
template <class Format, class Isa>
inline constexpr int kVectorStepBytes = formats::kStepBytes<Format> * Isa::kLanes;

// Fetches kBytes for each block of a vector of rows: half while the block is loaded, and half while it is unpacked.
//
// A memory-bound loop seems to lose some of its prefetches, and stalls when it reaches those lines. With kTwice, each
// line is prefetched again a little later, which is 5% faster on Zen 5.
template <class Format, int kBytes, bool kTwice = false>
class ReadAhead {
 public:
  // For a loop that starts at `first_row` and reads `rows` side by side.
  CARAVAN_INLINE ReadAhead(const Matrix& matrix, int first_row, int rows) {
    const int64_t lead = rows * RowBytes<Format>(matrix);
    next_ = matrix.values + first_row * RowBytes<Format>(matrix) + (lead > kLatencyBytes ? lead : kLatencyBytes);
  }

  // Call WhileLoading() once for each part of loading a block, in order, and then WhileUnpacking() likewise.
  template <int kParts>
  CARAVAN_INLINE void WhileLoading(int part) {
    Fetch<2 * kParts>(part);
  }
  template <int kParts>
  CARAVAN_INLINE void WhileUnpacking(int part) {
    Fetch<2 * kParts>(kParts + part);
    if (part == kParts - 1) next_ += kBytes;
  }

  // Skips the next `bytes` and returns their address, for another loop to prefetch.
  CARAVAN_INLINE const std::byte* Leave(int bytes) { return (next_ += bytes) - bytes; }

 private:
  static constexpr int64_t kLatencyBytes = 8192;  // more than a core reads during one cache miss

  template <int kParts>
  CARAVAN_INLINE void Fetch(int part) const {
    constexpr int kLines = (kBytes + 63) / 64;
    Repeat<(kLines + kParts - 1) / kParts>([&](int i) CARAVAN_INLINE_LAMBDA {
      const int64_t line = (part * kLines + kParts - 1) / kParts + i;
      if (line * kParts >= (part + 1) * int64_t{kLines}) return;
      __builtin_prefetch(next_ + 64 * line + (kTwice ? kLatencyBytes : 0), 0, 2);
      if constexpr (kTwice) __builtin_prefetch(next_ + 64 * line, 0, 3);
    });
  }

  const std::byte* next_;
};

// Prefetches `bytes` in equal steps of one cache line each. With fewer steps than lines, some lines are skipped.
template <int kLocality>
class PacedFetch {
 public:
  CARAVAN_INLINE PacedFetch(const void* first, int bytes, int steps)
      : next_(static_cast<const std::byte*>(first)), pace_((bytes + steps - 1) / steps) {}

  template <int kSteps = 1>
  CARAVAN_INLINE void Step() {
    Repeat<kSteps>([&](int) CARAVAN_INLINE_LAMBDA { __builtin_prefetch(next_, 0, kLocality), next_ += pace_; });
  }

 private:
  const std::byte* next_;
  int64_t pace_;
};

}  // namespace caravan::kernels::cpu
