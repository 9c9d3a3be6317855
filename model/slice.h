// Some of a matrix's rows or columns, in any format.
#pragma once

#include <cstddef>
#include <cstdint>

#include "model/weight.h"

namespace caravan::model {

// Consecutive rows, columns, heads or experts.
struct Slice {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  Slice Times(int size) const { return {first * size, count * size}; }
  bool operator==(const Slice&) const = default;
};

// Rows are used where they lie.
Weight RowsOf(const Weight& weight, Slice rows);

// Columns can be cut at multiples of this: between blocks, and between the values that share a scale.
int ColumnUnit(const kernels::Format& format);

// `cols` starts at a multiple of the unit, and ends at one or with the row. `weight` is a whole tensor.
Weight ColumnsOf(const Weight& weight, Slice cols);

// The weight that ColumnsOf() was given. Any other is its own.
Weight UncutOf(Weight weight);

// The part of a tensor of scales that the weight's rows use.
Extent ScalesInUse(const Weight& weight);

// The weight's part of the size of that tensor. For a slice of columns, the size of its own copy.
int64_t ScaleBytes(const Weight& weight);

// Copies `rows` of a slice of columns out of the matrix `uncut`, into the values and scales of a matrix of its shape.
void CopyColumns(const Weight& slice, const kernels::Matrix& uncut, Slice rows, std::byte* values, std::byte* scales);

}  // namespace caravan::model
