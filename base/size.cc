#include "base/size.h"

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/parse.h"

namespace caravan {
namespace {

// `unit` is in lower case.
std::optional<double> BytesPerUnit(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos || !(rest.empty() || rest == "i")) return std::nullopt;
  return std::pow(rest.empty() ? 1000 : 1024, prefix + 1);
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  auto value = static_cast<double>(bytes);
  if (std::abs(value) < 1000) return fmt::format("{} B", bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    value /= 1000;
    if (std::abs(value) < 999.95) return fmt::format("{:.1f} {}", value, unit);
  }
  return fmt::format("{:.2f} TB", value / 1000);
}

StatusOr<int64_t> ParseBytes(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const StatusOr<double> number = ParseReal(text.substr(0, digits));
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(text.substr(digits))));
  const std::optional<double> scale = BytesPerUnit(unit);
  if (!number.ok() || !scale) return Invalid("'{}' is not a size such as 192GB, 1.5TB or 512GiB", text);
  if (unit.empty() && *number < 1e6) return Invalid("'{0}' has no unit; write {0}GB or {0}GiB, for example", text);
  const double bytes = *number * *scale;
  if (bytes < 1 || bytes > 1e15) return Invalid("'{}' is not a size from 1 B to 1000 TB", text);
  return std::llround(bytes);
}

}  // namespace caravan
