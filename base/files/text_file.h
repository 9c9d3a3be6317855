// Text as editors save it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/status.h"

namespace caravan {

std::string WithoutByteOrderMark(std::string text);

// ReadWholeFile, without that mark.
StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes);

}  // namespace caravan
