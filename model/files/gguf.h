// The GGUF container, versions 2 and 3, little-endian.
#pragma once

#include "model/files/header.h"

namespace caravan::model {

// The types of a key's value.
enum class GgufType : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

// The alignment of tensors, unless `general.alignment` gives another.
inline constexpr int64_t kGgufAlignment = 32;

StatusOr<Header> ReadGgufHeader(const ByteSource& source);

// Reads only the keys, and not the list of tensors that follows them.
StatusOr<Metadata> ReadGgufMetadata(const ByteSource& source);

}  // namespace caravan::model
