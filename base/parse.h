// Parses values as people type them in flags and settings. An error quotes the text, and the caller adds where it came
// from.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace caravan {

// Parses a decimal integer from `min_value` through `max_value`. Defined for int, int64_t and uint64_t.
template <class T>
StatusOr<T> ParseInteger(std::string_view text, T min_value = std::numeric_limits<T>::min(),
                         T max_value = std::numeric_limits<T>::max());

// Refuses infinity and NaN.
StatusOr<double> ParseReal(std::string_view text);

// Accepts true, yes and on, or false, no and off.
StatusOr<bool> ParseBool(std::string_view text);

// Parses a duration from a millisecond to an hour, such as "250ms", "1.5 s" or "2m".
StatusOr<std::chrono::milliseconds> ParseDuration(std::string_view text);

// A range that is written "FIRST-LAST", or as one number that is both ends.
struct InclusiveRange {
  int first = 0;
  int last = 0;

  bool operator==(const InclusiveRange&) const = default;
};
StatusOr<InclusiveRange> ParseRange(std::string_view text);

// Parses a list such as "0-3,8", as taskset does. The result is sorted and has no duplicates.
StatusOr<std::vector<int>> ParseCpuList(std::string_view text);

}  // namespace caravan
