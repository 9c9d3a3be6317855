// Reads text files, which some editors save with a UTF-8 byte order mark.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/status.h"

namespace caravan {

std::string WithoutByteOrderMark(std::string text);

// Like ReadWholeFile, but drops a leading byte order mark.
StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes);

}  // namespace caravan
