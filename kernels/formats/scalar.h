// Reads one block, one value at a time. This is the definition of each format's values.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

#include "kernels/format.h"
#include "kernels/formats/block.h"

namespace caravan::kernels::formats {

template <class T>
CARAVAN_INLINE T Load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

// The F16 in the low half of a word, or of each of a vector of them. The compiler's own conversion is a slow call on
// processors without an instruction for it.
template <class Float = float, class Word>
CARAVAN_INLINE Float HalfToFloat(Word bits) {
  const Word moved = (bits & 0x7fff) << 13;
  const auto subnormal = std::bit_cast<Word>(std::bit_cast<Float>(moved + (113U << 23)) - 0x1p-14F);
  const Word normal = moved >= (31U << 23) ? moved + (224U << 23) : moved + (112U << 23);
  return std::bit_cast<Float>((moved < (1U << 23) ? subnormal : normal) | (bits & 0x8000) << 16);
}

// A block's entry in its matrix's scale tensor.
template <class F>
CARAVAN_INLINE uint32_t LoadScaleEntry(const Matrix& matrix, int row, int block) {
  constexpr int kBytes = F::kLayout.scale_entry_bytes;
  uint32_t entry = 0;
  std::memcpy(&entry, matrix.scales + F::ScaleIndex(matrix.scale_row + row, block, matrix.cols) * kBytes, kBytes);
  return entry;
}

template <class F>
class ScalarBlock {
 public:
  ScalarBlock(const Matrix& matrix, int row, int block)
      : bytes_(matrix.values + row * matrix.RowBytes() + int64_t{block} * F::kLayout.bytes) {
    if constexpr (F::kLayout.scale_entry_bytes > 0) scale_entry_ = LoadScaleEntry<F>(matrix, row, block);
  }

  uint32_t Word(int offset) const { return Load<uint32_t>(bytes_ + offset); }
  uint32_t Short(int offset) const { return Load<uint16_t>(bytes_ + offset); }
  uint32_t Byte(int offset) const { return Load<uint8_t>(bytes_ + offset); }
  float Half(int offset) const { return HalfToFloat(Short(offset)); }
  uint32_t ScaleEntry() const { return scale_entry_; }

  static float Float(uint32_t bits) { return std::bit_cast<float>(bits); }
  static float HalfIn(uint32_t word, int which) { return HalfToFloat(word >> (16 * which)); }

  template <NibbleTable kTable>
  static uint32_t Lookup(uint32_t nibbles) {
    uint32_t word = 0;
    for (int bit = 0; bit < 32; bit += 8) word |= uint32_t{kTable.entries[Field(nibbles, bit, 4)]} << bit;
    return word;
  }

  template <const auto& kTable>
  static uint32_t Gather(uint32_t index) {
    return kTable[index];
  }

 private:
  const std::byte* bytes_;
  uint32_t scale_entry_ = 0;
};

// A signed word as a float, or each of a vector of them.
template <class Float, class Word>
CARAVAN_INLINE Float SignedToFloat(Word word) {
  if constexpr (sizeof(Word) == 4) {
    return static_cast<float>(AsSigned(word));
  } else {
    return __builtin_convertvector(AsSigned(word), Float);
  }
}

// Value i of the block that `b` reads.
template <class F>
CARAVAN_INLINE auto ValueAt(const auto& b, int i) {
  if constexpr (IntegerFormat<F>) {
    constexpr Coding kCoding = F::kCoding;
    const int place = kCoding.interleaved ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i;
    auto scale = F::Scale(b);
    using Float = decltype(scale);
    Float minimum{};
    if constexpr (kCoding.minimums) minimum = F::MinScale(b);
    if constexpr (kCoding.group > 0) {
      const int g = i / kCoding.group;
      scale *= SignedToFloat<Float>((Field(F::GroupScales(b, g / 4), 8 * (g % 4), 8) ^ 0x80) - 0x80);
      if constexpr (kCoding.minimums) minimum *= SignedToFloat<Float>(Field(F::GroupMins(b, g / 4), 8 * (g % 4), 8));
    }
    return scale * SignedToFloat<Float>(Field(F::Codes(b, place / 4), 8 * (place % 4), 8) - kCoding.zero) - minimum;
  } else {
    return F::Value(b, i);
  }
}

}  // namespace caravan::kernels::formats
