// Writes floats in a block format.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/status.h"
#include "kernels/format.h"

namespace caravan {

// The formats that QuantizeRow writes, from the largest to the smallest.
std::span<const Format* const> QuantizedFormats();

// One of those by name, in any case. The error lists them.
StatusOr<const Format*> FindQuantizedFormat(std::string_view name);

// Writes format.RowBytes(values.size()) bytes, chosen for a small squared error. `values` is whole blocks. Returns
// false if one is not finite or is beyond the range of an F16. Thread-safe.
[[nodiscard]] bool QuantizeRow(const Format& format, std::span<const float> values, std::byte* out);

}  // namespace caravan
