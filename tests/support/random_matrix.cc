#include "tests/support/random_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/arithmetic.h"

namespace caravan::test {
namespace {

using namespace kernels;

// Whole blocks are drawn from a pool, since most random ones are rejected.
constexpr int kPoolBlocks = 251;

bool IsE4m3(const Format& format) { return format.name.find("FP8") != std::string_view::npos; }

// Bytes that make a modest scale alone (E8M0), or in twos (BF16) or fours (F32).
std::byte ScaleByte(const Format& format, std::mt19937_64& random) {
  return static_cast<std::byte>((format.name.starts_with("MX") ? 120 : 0x3a) + random() % 2 + (IsE4m3(format) ? 0 : 2));
}

// As in real weights, few E4M3 values are far below their block's largest. Subnormals slow some processors.
std::byte ValueByte(const Format& format, std::mt19937_64& random) {
  const auto bits = static_cast<uint8_t>(random() | (IsE4m3(format) && random() % 1000 != 0 ? 0x40 : 0));
  return static_cast<std::byte>(IsE4m3(format) && (bits & 0x7f) == 0x7f ? bits - 1 : bits);  // that code is NaN
}

bool IsModest(const Matrix& block) {
  std::vector<float> values(block.cols);
  DecodeRow(block, 0, values);
  float largest = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) return false;
    largest = std::max(largest, std::abs(value));
  }
  return largest > 0.01F && largest < 8;
}

}  // namespace

RandomMatrix::RandomMatrix(const Format& format, int rows, int cols, uint64_t seed)
    : values_(rows * format.RowBytes(cols)) {
  std::mt19937_64 random(seed);
  scales_.resize(format.ggml_id < 0 ? RoundUp<size_t>(rows, 128) * RoundUp(cols, 128) / 16 : 0);
  for (std::byte& scale : scales_) scale = ScaleByte(format, random);
  matrix_ = {&format, rows, cols, values_.data(), scales_.data()};

  const size_t size = format.block_bytes;
  std::vector<std::byte> pool(kPoolBlocks * size);
  for (size_t start = 0; start < pool.size(); start += size) {
    do {
      for (size_t i = 0; i < size; ++i) pool[start + i] = ValueByte(format, random);
    } while (!IsModest({&format, 1, format.block_values, &pool[start], scales_.data()}));
  }
  for (size_t start = 0; start < values_.size(); start += size) {
    std::memcpy(&values_[start], &pool[random() % kPoolBlocks * size], size);
  }
}

std::vector<float> RandomMatrix::Row(int row) const {
  std::vector<float> values(matrix_.cols);
  DecodeRow(matrix_, row, values);
  return values;
}

}  // namespace caravan::test
