// Writes floats in a format. Every machine gets the same bytes. Thread-safe.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/status.h"
#include "kernels/format.h"

namespace caravan::kernels {

// The block formats that QuantizeRows writes, from the largest to the smallest.
std::span<const Format* const> QuantizedFormats();

// One of those by name, in any case. The error lists them.
StatusOr<const Format*> FindQuantizedFormat(std::string_view name);

// Rows are worked on side by side, so it takes this many to reach full speed.
inline constexpr int kQuantizeBatchRows = 8;

// Writes rows of `cols` values, which are whole blocks, in one of QuantizedFormats() or as F32, F16 or BF16. The bytes
// are chosen for a small squared error, in which each column counts by its `importance`, or all alike if that is empty.
// Returns false if a value is not finite, or is beyond the range of an F16 and the format's.
[[nodiscard]] bool QuantizeRows(const Format& format, std::span<const float> values, int cols, std::byte* out,
                                std::span<const float> importance = {});

[[nodiscard]] inline bool QuantizeRow(const Format& format, std::span<const float> values, std::byte* out) {
  return QuantizeRows(format, values, static_cast<int>(values.size()), out);
}

// Writes rows as MXFP8_TILED does them: a byte for each value, and the scales of whole tiles, which start as zeros.
// Returns false if a value is not finite or is beyond the range of an F16.
[[nodiscard]] bool QuantizeMxfp8(std::span<const float> values, int cols, std::byte* out, std::byte* scales);

// The format in which a GGUF holds the same codes as `format`: its own, Q4_0 for INT4, MXFP4 for the packed MXFP4, or
// null.
const Format* GgufEquivalentOf(const Format& format);

// Writes a row in that format. Returns false if a scale does not fit it.
[[nodiscard]] bool RepackRow(const Matrix& matrix, int row, std::byte* out);

}  // namespace caravan::kernels
