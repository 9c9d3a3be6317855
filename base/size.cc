#include "base/size.h"

#include <fmt/core.h>

#include <cmath>

namespace caravan {

std::string FormatBytes(int64_t bytes) {
  auto value = static_cast<double>(bytes);
  if (std::abs(value) < 1000) return fmt::format("{} B", bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    value /= 1000;
    if (std::abs(value) < 999.95) return fmt::format("{:.1f} {}", value, unit);
  }
  return fmt::format("{:.2f} TB", value / 1000);
}

}  // namespace caravan
