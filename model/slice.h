// Slices of a matrix's rows or columns, in any format.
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

// Returns a slice of rows, which is used in place without a copy.
Weight RowsOf(const Weight& weight, Slice rows);

// Columns can be cut at multiples of the result, which splits neither a block nor values that share a scale.
int ColumnUnit(const kernels::Format& format);

// `cols` must start at a multiple of ColumnUnit(), and end at one or at the end of the row. `weight` is a whole tensor.
Weight ColumnsOf(const Weight& weight, Slice cols);

// Returns the weight that a slice of columns was cut from. Any other weight is returned unchanged.
Weight UnslicedOf(Weight weight);

// Returns the part of the scale tensor that the weight's rows use.
Extent ScalesInUse(const Weight& weight);

// Returns the weight's part of the size of the scale tensor. For a slice of columns, that is the size of its own copy.
int64_t ScaleBytes(const Weight& weight);

// Copies `rows` of a slice of columns out of the matrix `uncut`, into the values and scales of a matrix of its shape.
void CopyColumns(const Weight& slice, const kernels::Matrix& uncut, Slice rows, std::byte* values, std::byte* scales);

}  // namespace caravan::model
