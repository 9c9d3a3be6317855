// Byte counts as people read and type them. GB is 10^9 bytes and GiB is 2^30.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

// Returns text such as "344.4 GB" or "512 B".
std::string FormatBytes(int64_t bytes);

// Parses a positive size such as "192GB", "192 g", "1.5 TiB" or "512Gi". A number below a million needs a unit, because
// "192" is more likely a mistake than a count of bytes.
StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace caravan
