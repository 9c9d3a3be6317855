// Checks an output's destination before any work is spent on it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "model/quantize/output.h"

namespace caravan::model::quantizer {

// Refuses an output that would replace one of `inputs` or a file of the source, or that the disk has no room for.
Status CheckDestination(const Source& source, const Output& output, std::span<const std::filesystem::path> inputs = {});

// Fails unless the disk has room for `bytes` more bytes in `folder`.
Status CheckDiskSpace(const std::filesystem::path& folder, int64_t bytes);

}  // namespace caravan::model::quantizer
