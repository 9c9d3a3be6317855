#pragma once

#include <cstdint>
#include <vector>

namespace caravan::model {

// The bytes from `begin` up to `end`.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t bytes() const { return end - begin; }
  bool operator==(const ByteRange&) const = default;
};

// A set of byte ranges in a file.
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(std::vector<ByteRange> ranges);  // in any order; they may overlap or be empty

  // The ranges are sorted, and neither overlap nor touch.
  const std::vector<ByteRange>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  int64_t bytes() const;
  bool Covers(ByteRange range) const;

  RangeSet With(const RangeSet& other) const;
  RangeSet Without(const RangeSet& other) const;

  // Returns the ranges widened to multiples of `unit`, but not past `size`.
  RangeSet Aligned(int64_t unit, int64_t size) const;

  bool operator==(const RangeSet&) const = default;

 private:
  std::vector<ByteRange> ranges_;
};

}  // namespace caravan::model
