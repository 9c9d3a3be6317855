#include "model/memory/range_set.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace caravan::model {

RangeSet::RangeSet(std::vector<ByteRange> ranges) {
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  for (const ByteRange& range : ranges) {
    if (range.end <= range.begin) continue;
    if (!ranges_.empty() && range.begin <= ranges_.back().end) {
      ranges_.back().end = std::max(ranges_.back().end, range.end);
    } else {
      ranges_.push_back(range);
    }
  }
}

int64_t RangeSet::bytes() const {
  int64_t sum = 0;
  for (const ByteRange& range : ranges_) sum += range.bytes();
  return sum;
}

bool RangeSet::Covers(ByteRange range) const {
  const auto holder = std::ranges::lower_bound(ranges_, range.end, {}, &ByteRange::end);
  return range.bytes() == 0 || (holder != ranges_.end() && holder->begin <= range.begin);
}

RangeSet RangeSet::With(const RangeSet& other) const {
  std::vector<ByteRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return RangeSet(std::move(both));
}

RangeSet RangeSet::Without(const RangeSet& other) const {
  std::vector<ByteRange> rest;
  for (ByteRange range : ranges_) {
    for (auto cut = std::ranges::upper_bound(other.ranges_, range.begin, {}, &ByteRange::end);
         cut != other.ranges_.end() && cut->begin < range.end; ++cut) {
      rest.push_back({range.begin, cut->begin});
      range.begin = cut->end;
    }
    rest.push_back(range);
  }
  return RangeSet(std::move(rest));
}

RangeSet RangeSet::Aligned(int64_t unit, int64_t size) const {
  std::vector<ByteRange> wider = ranges_;
  for (ByteRange& range : wider) range = {range.begin / unit * unit, std::min(RoundUp(range.end, unit), size)};
  return RangeSet(std::move(wider));
}

}  // namespace caravan::model
