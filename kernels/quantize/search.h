// Chooses a block's scales and codes, for any format that formats::Coding describes.
//
// Each group's scale (and minimum) is first found in floats: several spacings of the codes are tried, and each is
// refitted by least squares to the codes that it gives. Those scales are then made multiples of the block's, and each
// group takes whichever neighbouring multiple reproduces it best. Trials run side by side, one in each vector lane.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/formats/scalar.h"

namespace caravan::quantize {

// A block before its bits are packed. Formats without groups have one, whose scale is 1.
template <formats::Coding kCoding>
struct Choice {
  static constexpr int kGroupValues = kCoding.group > 0 ? kCoding.group : kCoding.values;
  static constexpr int kGroups = kCoding.values / kGroupValues;

  uint16_t scale = 0, min_scale = 0;  // F16s
  std::array<int, kGroups> group_scales{}, group_mins{};
  std::array<uint8_t, kCoding.values> codes{};
};

template <formats::Coding kCoding>
class Search {
 public:
  static Choice<kCoding> Run(const float* x) {
    Choice<kCoding> choice;
    if constexpr (kCoding.group == 0) {
      // Codes this fine gain little from a search.
      const auto [low, high] = Range(x);
      choice.scale = ToHalf(std::max(-low, high) / kHighest);
      Encode(x, {formats::HalfToFloat(uint32_t{choice.scale}), 0}, choice.codes.data());
    } else {
      std::array<Line, kGroups> lines;
      Line extreme;
      for (int g = 0; g < kGroups; ++g) {
        lines[g] = Fit(x + g * kValues);
        if (std::abs(lines[g].scale) > std::abs(extreme.scale)) extreme.scale = lines[g].scale;
        extreme.minimum = std::max(extreme.minimum, lines[g].minimum);
      }
      choice.scale = ToHalf(extreme.scale / kCoding.scale_max);
      if constexpr (kCoding.minimums) choice.min_scale = ToHalf(extreme.minimum / kCoding.scale_max);
      const Line unit{formats::HalfToFloat(uint32_t{choice.scale}), formats::HalfToFloat(uint32_t{choice.min_scale})};
      for (int g = 0; g < kGroups; ++g) {
        const Line steps = Snap(x + g * kValues, lines[g], unit);
        choice.group_scales[g] = static_cast<int>(steps.scale);
        choice.group_mins[g] = static_cast<int>(steps.minimum);
        Encode(x + g * kValues, {steps.scale * unit.scale, steps.minimum * unit.minimum}, &choice.codes[g * kValues]);
      }
    }
    return choice;
  }

 private:
  static constexpr int kValues = Choice<kCoding>::kGroupValues;
  static constexpr int kGroups = Choice<kCoding>::kGroups;

  // A level is a code less the format's zero.
  static constexpr float kLowest = -kCoding.zero;
  static constexpr float kHighest = kCoding.code_max - kCoding.zero;

  // value = scale * level - minimum
  struct Line {
    float scale = 0;
    float minimum = 0;
  };

  static uint16_t ToHalf(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

  // A divisor too small for the quotient to be safe counts as 0, and gives 0.
  static float Ratio(float value, float divisor) { return std::abs(divisor) > 1e-20F ? value / divisor : 0; }

  // The sum leaves no bits for a fraction.
  static float Nearest(float value, float least, float most) {
    constexpr float kShift = 0x1.8p23F;
    value = value > least ? value : least;
    value = value < most ? value : most;
    return (value + kShift) - kShift;
  }

  // It always takes in 0, since a minimum cannot be negative.
  static std::array<float, 2> Range(const float* x) {
    constexpr int kLanes = 4;
    float lows[kLanes] = {}, highs[kLanes] = {};
    for (int i = 0; i < kValues; i += kLanes) {
      for (int t = 0; t < kLanes; ++t) {
        lows[t] = x[i + t] < lows[t] ? x[i + t] : lows[t];
        highs[t] = x[i + t] > highs[t] ? x[i + t] : highs[t];
      }
    }
    return {std::ranges::min(lows), std::ranges::max(highs)};
  }

  static Line Fit(const float* x) {
    constexpr int kTrials = 12;
    const auto [low, high] = Range(x);
    // Without minimums, the value of largest magnitude goes near the lowest level, on whose side there is one more.
    // With them, the range is centred on the levels. Either end may fall a little short of the last level, or beyond
    // it.
    const float span = kCoding.minimums ? high - low : -low > high ? -low : -high;
    const float origin = kCoding.minimums ? (low + high) / 2 : 0;
    constexpr float kOriginLevel = kCoding.minimums ? kHighest / 2 : 0;
    constexpr float kSpanLevels = kCoding.minimums ? kHighest : -kLowest;
    constexpr float kReach = kCoding.minimums ? 1.6F : 0.9F;
    const float per_span = Ratio(1, span);
    float gains[kTrials];
    for (int t = 0; t < kTrials; ++t) gains[t] = (kSpanLevels + kReach - 0.2F * static_cast<float>(t)) * per_span;

    float levels[kTrials] = {}, squares[kTrials] = {}, products[kTrials] = {};
    float sum = 0;
    for (int i = 0; i < kValues; ++i) {
      const float value = x[i];
      sum += value;
      for (int t = 0; t < kTrials; ++t) {
        const float level = Nearest((value - origin) * gains[t] + kOriginLevel, kLowest, kHighest);
        levels[t] += level;
        squares[t] += level * level;
        products[t] += level * value;
      }
    }

    Line best;
    float most_explained = 0;  // of the values' sum of squares
    for (int t = 0; t < kTrials; ++t) {
      Line line{Ratio(products[t], squares[t]), 0};
      if constexpr (kCoding.minimums) {
        const float scale =
            Ratio(kValues * products[t] - levels[t] * sum, kValues * squares[t] - levels[t] * levels[t]);
        const float minimum = (scale * levels[t] - sum) / kValues;
        if (minimum > 0) line = {scale, minimum};
      }
      const float explained = line.scale * products[t] - line.minimum * sum;
      if (explained > most_explained) best = line, most_explained = explained;
    }
    return best;
  }

  // The best line near `line`, in whole multiples of `unit`.
  static Line Snap(const float* x, Line line, Line unit) {
    constexpr int kTrials = 4;
    constexpr float kLeast = std::min(kCoding.scale_max, 0);
    constexpr float kMost = kCoding.scale_max > 0 ? kCoding.scale_max : -kCoding.scale_max - 1;
    constexpr std::array<float, kTrials> kScaleOffsets{-0.5F, 0.5F, kCoding.minimums ? -0.5F : -1.5F,
                                                       kCoding.minimums ? 0.5F : 1.5F};
    constexpr std::array<float, kTrials> kMinimumOffsets{-0.5F, -0.5F, 0.5F, 0.5F};
    Line steps[kTrials];
    float scales[kTrials], gains[kTrials], minimums[kTrials], errors[kTrials] = {};
    for (int t = 0; t < kTrials; ++t) {
      steps[t] = {Nearest(Ratio(line.scale, unit.scale) + kScaleOffsets[t], kLeast, kMost),
                  Nearest(Ratio(line.minimum, unit.minimum) + kMinimumOffsets[t], 0, kMost)};
      scales[t] = steps[t].scale * unit.scale;
      gains[t] = Ratio(1, scales[t]);
      minimums[t] = steps[t].minimum * unit.minimum;
    }
    for (int i = 0; i < kValues; ++i) {
      for (int t = 0; t < kTrials; ++t) {
        const float target = x[i] + minimums[t];
        const float error = Nearest(target * gains[t], kLowest, kHighest) * scales[t] - target;
        errors[t] += error * error;
      }
    }
    return steps[std::ranges::min_element(errors) - errors];
  }

  static void Encode(const float* __restrict x, Line line, uint8_t* __restrict codes) {
    const float gain = Ratio(1, line.scale);
    for (int i = 0; i < kValues; ++i) {
      codes[i] =
          static_cast<uint8_t>(static_cast<int>(Nearest((x[i] + line.minimum) * gain, kLowest, kHighest) - kLowest));
    }
  }
};

}  // namespace caravan::quantize
