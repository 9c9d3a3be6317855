// Values as people type them in flags and settings. A failure quotes the text; the caller adds the place.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace caravan {

// Decimal, from `least` through `most`. Defined for int, int64_t and uint64_t.
template <class T>
StatusOr<T> ParseInteger(std::string_view text, T least = std::numeric_limits<T>::min(),
                         T most = std::numeric_limits<T>::max());

// Finite.
StatusOr<double> ParseReal(std::string_view text);

// true, yes or on; false, no or off.
StatusOr<bool> ParseBool(std::string_view text);

// From a millisecond to an hour, such as "250ms", "1.5 s" or "2m".
StatusOr<std::chrono::milliseconds> ParseDuration(std::string_view text);

// "FIRST-LAST", or one number that is both.
struct InclusiveRange {
  int first = 0;
  int last = 0;

  bool operator==(const InclusiveRange&) const = default;
};
StatusOr<InclusiveRange> ParseRange(std::string_view text);

// Such as "0-3,8", as taskset takes it. The result ascends and has no repeats.
StatusOr<std::vector<int>> ParseCpuList(std::string_view text);

}  // namespace caravan
