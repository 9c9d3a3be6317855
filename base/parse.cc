#include "base/parse.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <cmath>
#include <set>
#include <string>

namespace caravan {

template <class T>
StatusOr<T> ParseInteger(std::string_view text, T min_value, T max_value) {
  T value = 0;
  const bool parsed = absl::SimpleAtoi(std::string(text), &value);
  if (parsed && value >= min_value && value <= max_value) return value;
  if (!parsed && text.find_first_not_of("-0123456789") != std::string_view::npos) {
    return Invalid("'{}' is not a whole number; write it in digits alone", text);
  }
  return Invalid("'{}' is not a whole number from {} to {}", text, min_value, max_value);
}

template StatusOr<int> ParseInteger(std::string_view, int, int);
template StatusOr<int64_t> ParseInteger(std::string_view, int64_t, int64_t);
template StatusOr<uint64_t> ParseInteger(std::string_view, uint64_t, uint64_t);

StatusOr<double> ParseReal(std::string_view text) {
  double value = 0;
  if (absl::SimpleAtod(std::string(text), &value) && std::isfinite(value)) return value;
  return Invalid("'{}' is not a number such as 0.7", text);
}

StatusOr<bool> ParseBool(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(std::string(text));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return Invalid("'{}' is neither true nor false", text);
}

StatusOr<std::chrono::milliseconds> ParseDuration(std::string_view text) {
  absl::Duration duration;
  if (absl::ParseDuration(absl::StrReplaceAll(absl::AsciiStrToLower(std::string(text)), {{" ", ""}}), &duration) &&
      duration >= absl::Milliseconds(1) && duration <= absl::Hours(1)) {
    return absl::ToChronoMilliseconds(duration);
  }
  return Invalid("'{}' is not a time from 1ms to 1h; write it with its unit, such as 500ms or 2s", text);
}

StatusOr<InclusiveRange> ParseRange(std::string_view text) {
  constexpr int kMaxValue = 65535;
  const size_t dash = text.find('-');
  const StatusOr<int> first = ParseInteger(text.substr(0, dash), 0, kMaxValue);
  const StatusOr<int> last = dash == std::string_view::npos ? first : ParseInteger(text.substr(dash + 1), 0, kMaxValue);
  if (!first.ok() || !last.ok() || *last < *first) {
    return Invalid("'{}' is not a range; write FIRST-LAST, such as 0-30", text);
  }
  return InclusiveRange{*first, *last};
}

StatusOr<std::vector<int>> ParseCpuList(std::string_view text) {
  std::set<int> cpus;
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ',');
  for (const std::string& part : parts) {
    ASSIGN_OR_RETURN(const InclusiveRange range, ParseRange(part));
    for (int cpu = range.first; cpu <= range.last; ++cpu) cpus.insert(cpu);
  }
  return std::vector<int>(cpus.begin(), cpus.end());
}

}  // namespace caravan
