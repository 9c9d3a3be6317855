#include "model/slice.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/formats/all.h"

namespace caravan::model {
namespace {

// Every scale layout stores the scales of each band of this many rows contiguously.
constexpr int kBandRows = 128;

// How a format lays out the scales that it keeps in a tensor of their own.
struct ScaleOrder {
  int entry_bytes = 0;
  int64_t (*index)(int row, int block, int cols) = nullptr;

  int64_t Offset(int row, int block, int cols) const { return index(row, block, cols) * entry_bytes; }
};

const ScaleOrder& OrderOf(const kernels::Format& format) {
  static constexpr auto kOrders = kernels::formats::All::Map([]<class F>() -> ScaleOrder {
    if constexpr (F::kLayout.scale_entry_bytes > 0) return {F::kLayout.scale_entry_bytes, F::ScaleIndex};
    return {};
  });
  return kOrders.at(format.index);
}

// Returns the size of the scales of the bands that start before `row`.
int64_t ScaleBytesBefore(const Weight& weight, int row) {
  return std::min(OrderOf(*weight.format).Offset(RoundUp(row, kBandRows), 0, weight.cols), weight.scales.bytes);
}

}  // namespace

Weight RowsOf(const Weight& weight, Slice rows) {
  const int64_t row_bytes = weight.format->RowBytes(weight.cols);
  Weight slice = weight;
  slice.rows = rows.count;
  slice.first_row += rows.first;
  slice.values.offset += rows.first * row_bytes;
  slice.values.bytes = rows.count * row_bytes;
  if (weight.scales.bytes > 0) slice.scale_row += rows.first;
  return slice;
}

int ColumnUnit(const kernels::Format& format) {
  const ScaleOrder& order = OrderOf(format);
  int blocks = 1;
  while (order.index != nullptr && order.index(0, blocks, 0) == 0) ++blocks;
  return std::max(blocks * format.block_values, kernels::kColumnMultiple);
}

Weight ColumnsOf(const Weight& weight, Slice cols) {
  if (cols.count == weight.cols) return weight;
  Weight slice = cols.count == 0 ? RowsOf(weight, {}) : weight;
  slice.cols = cols.count;
  if (slice.empty()) return slice;
  CARAVAN_CHECK(weight.scale_row == 0 && cols.first % ColumnUnit(*weight.format) == 0);
  slice.first_col = cols.first;
  slice.stored_cols = weight.cols;
  return slice;
}

Weight UnslicedOf(Weight weight) {
  if (weight.stored_cols != 0) weight.cols = weight.stored_cols;
  weight.first_col = weight.stored_cols = 0;
  return weight;
}

Extent ScalesInUse(const Weight& weight) {
  if (weight.scales.bytes == 0 || weight.empty()) return {};
  if (weight.stored_cols != 0) return weight.scales;
  const int64_t begin = ScaleBytesBefore(weight, weight.scale_row / kBandRows * kBandRows);
  const int64_t end = ScaleBytesBefore(weight, weight.scale_row + weight.rows);
  return {weight.scales.file, weight.scales.offset + begin, end - begin};
}

int64_t ScaleBytes(const Weight& weight) {
  if (weight.scales.bytes == 0) return 0;
  return ScaleBytesBefore(weight, weight.scale_row + weight.rows) - ScaleBytesBefore(weight, weight.scale_row);
}

void CopyColumns(const Weight& slice, const kernels::Matrix& uncut, Slice rows, std::byte* values, std::byte* scales) {
  const kernels::Format& format = *slice.format;
  const ScaleOrder& order = OrderOf(format);
  const int64_t row_bytes = format.RowBytes(slice.cols);
  const int first_block = slice.first_col / format.block_values;
  for (int row = rows.first; row < rows.end(); ++row) {
    std::memcpy(values + row * row_bytes, uncut.values + row * uncut.RowBytes() + format.RowBytes(slice.first_col),
                row_bytes);
    for (int block = 0; order.index != nullptr && block < slice.cols / format.block_values; ++block) {
      std::memcpy(scales + order.Offset(row, block, slice.cols),
                  uncut.scales + order.Offset(row, first_block + block, uncut.cols), order.entry_bytes);
    }
  }
}

}  // namespace caravan::model
