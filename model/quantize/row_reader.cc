#include "model/quantize/row_reader.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/files/file.h"
#include "kernels/quantize/quantize.h"

namespace caravan::model::quantizer {

using enum TensorConversion::Change;

Status RowReader::Read(const Extent& extent, std::byte* out) const {
  // The file is opened for each read, because a checkpoint may have more files than a process may keep open.
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(source_.checkpoint().files()[extent.file].path));
  return file.ReadAt(extent.offset, {reinterpret_cast<char*>(out), static_cast<size_t>(extent.bytes)});
}

StatusOr<kernels::Matrix> RowReader::Read(const Weight& weight) {
  stored_.resize(std::max<size_t>(stored_.size(), weight.values.bytes));
  RETURN_IF_ERROR(Read(weight.values, stored_.data()));
  kernels::Matrix matrix{weight.format, weight.rows, weight.cols, stored_.data()};
  if (const Extent scales = ScalesInUse(weight); scales.bytes > 0) {
    constexpr int kBandRows = 128;  // ScalesInUse() starts at a multiple of this many rows
    scales_.resize(scales.bytes);
    RETURN_IF_ERROR(Read(scales, scales_.data()));
    matrix.scales = scales_.data();
    matrix.scale_row = weight.scale_row % kBandRows;
  }
  return matrix;
}

Status RowReader::ForEachRow(const TensorConversion& conversion, int matrix, Slice rows,
                             const std::function<void(const kernels::Matrix&, int)>& take) {
  const int head = conversion.change == kPairedHalves ? conversion.head_dim : 1;
  const int first = rows.first / head * head;
  ASSIGN_OR_RETURN(const kernels::Matrix stored,
                   Read(RowsOf(conversion.parts[matrix], {first, RoundUp(rows.end(), head) - first})));
  for (int row = rows.first - first; row < rows.end() - first; ++row) {
    const int within = row % head;
    take(stored, row - within + within / 2 + within % 2 * (head / 2));
  }
  return OkStatus();
}

StatusOr<std::span<const float>> RowReader::Values(const TensorConversion& conversion, int matrix, Slice rows) {
  const size_t cols = Stack(conversion).cols;
  values_.resize(rows.count * cols);
  if (conversion.change == kComputed) return std::span(conversion.values);
  if (conversion.change == kProduct || conversion.change == kNegatedExp) {
    std::ranges::fill(values_, 1);
    for (const Weight& part : conversion.parts) {
      ASSIGN_OR_RETURN(const kernels::Matrix stored, Read(part));
      const std::vector<float> factor = kernels::DecodeMatrix(stored);
      for (size_t i = 0; i < cols; ++i) values_[i] *= conversion.change == kProduct ? factor[i] : -std::exp(factor[i]);
    }
  } else if (conversion.change == kTransposed) {
    ASSIGN_OR_RETURN(const kernels::Matrix stored, Read(conversion.parts[matrix]));
    const std::vector<float> all = kernels::DecodeMatrix(stored);
    for (size_t i = 0; i < values_.size(); ++i) values_[i] = all[i % cols * stored.cols + rows.first + i / cols];
  } else {
    size_t done = 0;
    RETURN_IF_ERROR(ForEachRow(conversion, matrix, rows, [&](const kernels::Matrix& stored, int row) {
      kernels::DecodeRow(stored, row, std::span(values_).subspan(done++ * cols, cols));
    }));
  }
  return std::span<const float>(values_);
}

StatusOr<bool> RowReader::Repack(const TensorConversion& conversion, int matrix, Slice rows, std::byte* out) {
  const kernels::Format& format = *LosslessFormat(conversion);
  const int cols = Stack(conversion).cols;
  if (conversion.change == kTransposed) {
    ASSIGN_OR_RETURN(const std::span<const float> values, Values(conversion, matrix, rows));
    return kernels::QuantizeRows(format, values, cols, out);
  }
  bool representable = true;
  RETURN_IF_ERROR(ForEachRow(conversion, matrix, rows, [&](const kernels::Matrix& stored, int row) {
    representable &= kernels::RepackRow(stored, row, out);
    out += format.RowBytes(cols);
  }));
  return representable;
}

}  // namespace caravan::model::quantizer
