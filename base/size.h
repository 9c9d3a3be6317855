// Byte counts as people read and type them. GB is 10^9 bytes and GiB is 2^30.
#pragma once

#include <cstdint>
#include <string>

namespace caravan {

// Such as "344.4 GB" or "512 B".
std::string FormatBytes(int64_t bytes);

}  // namespace caravan
