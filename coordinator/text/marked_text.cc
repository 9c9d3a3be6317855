#include "coordinator/text/marked_text.h"

#include <algorithm>
#include <utility>

namespace caravan::text {

MarkedText MarkedText::Trusted(std::string text) {
  MarkedText marked = Plain(std::move(text));
  if (marked.size() > 0) marked.trusted_.push_back({0, marked.size()});
  return marked;
}

MarkedText MarkedText::Plain(std::string text) {
  MarkedText marked;
  marked.text_ = std::move(text);
  return marked;
}

void MarkedText::Append(const MarkedText& other) {
  for (const Range& range : other.trusted_) {
    if (range.begin == 0 && !trusted_.empty() && trusted_.back().end == size()) {
      trusted_.back().end += range.end;
    } else {
      trusted_.push_back({size() + range.begin, size() + range.end});
    }
  }
  text_ += other.text_;
}

MarkedText MarkedText::Slice(size_t begin, size_t end) const {
  if (begin >= end) return {};
  MarkedText slice = Plain(text_.substr(begin, end - begin));
  for (auto range = FirstEndingAfter(begin); range != trusted_.end() && range->begin < end; ++range) {
    slice.trusted_.push_back({std::max(range->begin, begin) - begin, std::min(range->end, end) - begin});
  }
  return slice;
}

bool MarkedText::Trusts(size_t begin, size_t end) const {
  const auto range = FirstEndingAfter(begin);
  return range != trusted_.end() && range->begin <= begin && end <= range->end;
}

std::vector<MarkedText::Range>::const_iterator MarkedText::FirstEndingAfter(size_t offset) const {
  return std::partition_point(trusted_.begin(), trusted_.end(),
                              [&](const Range& range) { return range.end <= offset; });
}

}  // namespace caravan::text
