// Byte counts as people read and type them. GB is 10^9 bytes and GiB is 2^30.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

// Such as "344.4 GB" or "512 B".
std::string FormatBytes(int64_t bytes);

// A positive size such as "192GB", "192 g", "1.5 TiB" or "512Gi". Only a million or more may go without a unit, since
// "192" more likely lacks one than means bytes.
StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace caravan
