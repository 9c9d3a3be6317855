// Views of activations, which are float32 in a device's own memory.
#pragma once

#include <algorithm>
#include <cstdint>

namespace caravan::kernels {

// One vector for each token.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  int64_t stride = 0;    // floats from one row to the next
  int decode_count = 0;  // this many rows, the first ones, are in Phase::kDecode and the rest in Phase::kPrefill

  float* operator[](int row) const { return data + row * stride; }

  Rows Columns(int first, int columns) const { return {data + first, count, columns, stride, decode_count}; }
  Rows Slice(int first, int rows) const {
    return {(*this)[first], rows, width, stride, std::clamp(decode_count - first, 0, rows)};
  }
};

// Rows divided into equal heads, or the same columns of each of those heads.
struct Heads {
  Rows first;  // head 0
  int count = 0;
  int stride = 0;  // floats from one head to the next

  static Heads Of(const Rows& rows, int heads) {
    return {rows.Columns(0, rows.width / heads), heads, rows.width / heads};
  }

  Rows operator[](int head) const { return first.Columns(head * stride, first.width); }
  Heads Columns(int start, int columns) const { return {first.Columns(start, columns), count, stride}; }
};

}  // namespace caravan::kernels
