// The GGUF container, versions 2 and 3, little-endian.
#pragma once

#include "model/files/header.h"

namespace caravan {

StatusOr<Header> ReadGgufHeader(const ByteSource& source);

// Stops before the tensors, so their formats do not matter.
StatusOr<Metadata> ReadGgufMetadata(const ByteSource& source);

}  // namespace caravan
