// The weight formats, as values. Their bit layouts are in formats/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace caravan::kernels {

// A row is a whole number of blocks. Formats are compared by address.
struct Format {
  int index;  // in AllFormats()
  std::string_view name;
  int ggml_id;  // -1 for one that GGUF cannot hold
  int block_values;
  int block_bytes;  // without scales that are kept in a tensor of their own

  int64_t RowBytes(int64_t cols) const { return cols / block_values * block_bytes; }
};

// The kernels multiply by matrices whose rows are a multiple of this long.
inline constexpr int kColumnMultiple = 32;

std::span<const Format> AllFormats();

// Null if there is no such format. Names are as in "Q4_K", in any case.
const Format* FindFormat(std::string_view name);
const Format* FindGgmlFormat(int ggml_id);

// Receives each vector that a CPU multiplies a matrix by, on the thread that uses the device.
class InputObserver {
 public:
  virtual ~InputObserver() = default;
  virtual void Observe(std::span<const float> input) = 0;
};

// A row-major matrix in its file's own format, in memory that someone else owns.
struct Matrix {
  const Format* format = nullptr;
  int rows = 0;
  int cols = 0;
  const std::byte* values = nullptr;
  const std::byte* scales = nullptr;  // the whole scale tensor, for a format that has one
  int scale_row = 0;                  // the row of the scaled tensor at which this matrix starts
  InputObserver* observer = nullptr;

  int64_t RowBytes() const { return format->RowBytes(cols); }
};

// Writes the exact values of one row to `out`, which holds `cols` of them.
void DecodeRow(const Matrix& matrix, int row, std::span<float> out);

// The exact values of all its rows.
std::vector<float> DecodeMatrix(const Matrix& matrix);

}  // namespace caravan::kernels
