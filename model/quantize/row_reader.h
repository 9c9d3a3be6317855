// Makes the rows of a conversion's tensor from the checkpoint's files.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "model/quantize/source.h"

namespace caravan::model::quantizer {

// Reads into its own buffers, so memory does not grow with the checkpoint. Not thread-safe. A returned span is valid
// until the next call.
class RowReader {
 public:
  explicit RowReader(const Source& source) : source_(source) {}

  // Returns the values of some rows of one of the conversion's matrices.
  StatusOr<std::span<const float>> Values(const TensorConversion& conversion, int matrix, Slice rows);

  // Writes the same rows in the conversion's LosslessFormat(). Returns false if that cannot represent a value.
  StatusOr<bool> Repack(const TensorConversion& conversion, int matrix, Slice rows, std::byte* out);

 private:
  StatusOr<kernels::Matrix> Read(const Weight& weight);
  Status Read(const Extent& extent, std::byte* out) const;

  // Calls `take` with each stored row that the conversion's rows are made from, in their order.
  Status ForEachRow(const TensorConversion& conversion, int matrix, Slice rows,
                    const std::function<void(const kernels::Matrix&, int)>& take);

  const Source& source_;
  std::vector<std::byte> stored_, scales_;
  std::vector<float> values_;
};

}  // namespace caravan::model::quantizer
