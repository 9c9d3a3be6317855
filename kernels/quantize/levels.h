// The values that a format's codes stand for, before they are scaled.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/formats/block.h"
#include "kernels/quantize/lanes.h"

namespace caravan::kernels::quantize {

// Whole numbers: a code less the format's zero.
template <class Vectors, formats::Coding kCoding>
struct EvenLevels {
  using L = Lanes<Vectors>;

  static constexpr bool kEven = true;
  static constexpr float kLowest = -kCoding.zero;
  static constexpr float kHighest = kCoding.code_max - kCoding.zero;

  static auto Nearest(typename L::Floats value) { return L::Nearest(value, kLowest, kHighest); }
  static auto Code(typename L::Floats value) { return L::Whole(Nearest(value) - kLowest); }
};

// The entries of a table, less the format's zero.
template <class Vectors, formats::Coding kCoding, formats::NibbleTable kTable>
struct TableLevels {
  using L = Lanes<Vectors>;

  struct Level {
    float value;
    int code;
  };

  // Of two equal entries, the first is the one that is written.
  static constexpr std::array<Level, 16> kAscending = [] {
    std::array<Level, 16> levels{};
    for (int code = 0; code < 16; ++code) {
      const auto first = std::ranges::find(kTable.entries, kTable.entries[code]) - kTable.entries;
      levels[code] = {static_cast<float>(kTable.entries[code] - kCoding.zero), static_cast<int>(first)};
    }
    std::ranges::sort(levels, {}, &Level::value);
    return levels;
  }();

  static constexpr bool kEven = false;
  static constexpr float kLowest = kAscending.front().value;
  static constexpr float kHighest = kAscending.back().value;

  static auto Nearest(typename L::Floats value) {
    return Pick(value, [](int i) { return L::All(kAscending[i].value); });
  }
  static auto Code(typename L::Floats value) {
    return Pick(value, [](int i) { return typename L::Ints{} + kAscending[i].code; });
  }

 private:
  template <int kFirst = 0, int kCount = 16>
  [[gnu::always_inline]] static auto Pick(typename L::Floats value, const auto& entry) {
    if constexpr (kCount == 1) {
      return entry(kFirst);
    } else {
      constexpr int kMiddle = kFirst + kCount / 2;
      constexpr float kBorder = (kAscending[kMiddle - 1].value + kAscending[kMiddle].value) / 2;
      const auto below = Pick<kFirst, kCount / 2>(value, entry);
      const auto above = Pick<kMiddle, kCount / 2>(value, entry);
      return value > kBorder ? above : below;
    }
  }
};

}  // namespace caravan::kernels::quantize
