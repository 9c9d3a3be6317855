// Chooses a block's scales and codes for the least weighted squared error, in any format that formats::Coding
// describes. Each lane works on a row of its own, and all share the columns' weights.
//
// Each group's scale (and minimum) is first found in floats: many spacings of the levels are tried, and each is
// refitted by least squares to the codes that it gives. Those scales are then made multiples of the block's, each group
// takes whichever neighbouring multiple reproduces it best, and the block's scale is refitted to the result.
#pragma once

#include <array>
#include <limits>

#include "kernels/formats/block.h"
#include "kernels/quantize/lanes.h"

namespace caravan::kernels::quantize {

// A block before its bits are packed. Formats without groups have one, whose scale is 1.
template <class Vectors, formats::Coding kCoding>
struct Choice {
  using Ints = typename Vectors::Ints;

  static constexpr int kGroupValues = kCoding.group > 0 ? kCoding.group : kCoding.values;
  static constexpr int kGroups = kCoding.values / kGroupValues;

  Ints scale, min_scale;  // F16s, or an exponent
  std::array<Ints, kGroups> group_scales, group_mins;
  std::array<Ints, kCoding.values> codes;
};

// Where a group's extreme values are put, in levels beyond the outermost one: `count` places, from `first` to `last`.
// Going beyond clips them, and staying short leaves levels unused. Either can pay, since it moves all the other values.
// With minimums, each end of the range tries each place.
struct Trials {
  int count;
  float first, last;

  constexpr float operator[](int i) const {
    return first + (last - first) * static_cast<float>(i) / static_cast<float>(count - 1);
  }
};

template <class Vectors, formats::Coding kCoding, class Levels>
class Search {
  using L = Lanes<Vectors>;
  using Floats = typename L::Floats;
  using Chosen = Choice<Vectors, kCoding>;

  static constexpr int kValues = Chosen::kGroupValues;
  static constexpr int kGroups = Chosen::kGroups;

 public:
  // `weights` are positive.
  static void Run(const Floats* x, const float* weights, Trials trials, Chosen& choice) {
    std::array<Line, kGroups> lines;
    for (int g = 0; g < kGroups; ++g) lines[g] = Fit({x + g * kValues, weights + g * kValues}, trials);

    Line unit{};
    if constexpr (kCoding.group == 0) {
      unit.scale = L::NearestHalf(lines[0].scale);
      // The minimum makes up for the scale's rounding at the middle level.
      if constexpr (kCoding.minimums) {
        unit.minimum = L::NearestHalf(lines[0].minimum + (unit.scale - lines[0].scale) * (Levels::kHighest / 2));
      }
      Encode(x, unit, choice.codes.data());
    } else {
      for (const Line& line : lines) {
        unit.scale = L::Abs(line.scale) > L::Abs(unit.scale) ? line.scale : unit.scale;
        unit.minimum = L::Max(unit.minimum, line.minimum);
      }
      constexpr float kSteps = kCoding.scale_max;
      unit = {L::SufficientHalf(unit.scale / kSteps), L::SufficientHalf(unit.minimum / kSteps)};
      for (int g = 0; g < kGroups; ++g) lines[g] = Snap({x + g * kValues, weights + g * kValues}, lines[g], unit);
      unit = Refit(x, weights, lines, unit);
      for (int g = 0; g < kGroups; ++g) {
        choice.group_scales[g] = L::Whole(lines[g].scale);
        choice.group_mins[g] = L::Whole(lines[g].minimum);
        Encode(x + g * kValues, lines[g] * unit, &choice.codes[g * kValues]);
      }
    }
    choice.scale = L::HalfBits(unit.scale);
    choice.min_scale = L::HalfBits(unit.minimum);
  }

  // For a format whose scale is a power of two. `choice.scale` is the exponent of that float.
  static void RunWithPowers(const Floats* x, const float* weights, Chosen& choice) {
    const Range range = RangeOf(x);
    const Floats needed = L::Max(L::Max(-range.low, range.high) / Levels::kHighest, L::All(0x1p-58F));
    const Line clipping{L::FromBits(L::Bits(needed) & 0x7f800000), {}}, roomy{clipping.scale * 2, {}};
    const Line best{ErrorOf({x, weights}, clipping) <= ErrorOf({x, weights}, roomy) ? clipping.scale : roomy.scale, {}};
    choice.scale = L::Bits(best.scale) >> 23;
    Encode(x, best, choice.codes.data());
  }

 private:
  // value = scale * level - minimum
  struct Line {
    Floats scale, minimum;

    Line operator*(const Line& other) const { return {scale * other.scale, minimum * other.minimum}; }
  };

  struct Group {
    const Floats* x;
    const float* weights;
  };

  struct Range {
    Floats low, high;
  };

  struct Best {
    Line line{};
    Floats error = L::All(std::numeric_limits<float>::max());

    void KeepIfBetter(const Line& other, Floats other_error) {
      const auto better = other_error < error;
      line = {better ? other.scale : line.scale, better ? other.minimum : line.minimum};
      error = better ? other_error : error;
    }
  };

  // The range always includes 0, since a minimum cannot be negative.
  static Range RangeOf(const Floats* x) {
    Range range{};
    for (int i = 0; i < kValues; ++i) range = {L::Min(range.low, x[i]), L::Max(range.high, x[i])};
    return range;
  }

  // Fits lines to a group. It sums the rounding residuals, which stay precise however fine the levels are.
  class Fitter {
   public:
    explicit Fitter(Group group) : group_(group) {
      if constexpr (kCoding.minimums) {
        for (int i = 0; i < kValues; ++i) total_ += group.weights[i], mean_ += group.x[i] * group.weights[i];
        mean_ /= total_;
      }
      for (int i = 0; i < kValues; ++i) {
        weighted_[i] = (group.x[i] - mean_) * group.weights[i];
        spread_ += weighted_[i] * (group.x[i] - mean_);
      }
    }

    // Rounds gain * x + shift, and offers the line that best fits those levels.
    void Try(Floats gain, Floats shift, Best& best) const {
      Floats squares{}, products{}, sum{};
#pragma GCC unroll 4
      for (int i = 0; i < kValues; ++i) {
        const Floats exact = kCoding.minimums ? group_.x[i] * gain + shift : group_.x[i] * gain;
        const Floats rest = exact - Levels::Nearest(exact), weighted_rest = rest * group_.weights[i];
        squares += weighted_rest * rest;
        products += weighted_[i] * rest;
        if constexpr (kCoding.minimums) sum += weighted_rest;
      }
      const Floats mean_rest = kCoding.minimums ? sum * (1 / total_) : Floats{};
      squares -= sum * mean_rest;
      const Floats along = gain * products - squares;  // covariance of the levels and the residuals
      const Floats level_spread = gain * (gain * spread_ - products) - along;
      const Floats correction = level_spread > 1e-4F ? along / level_spread : Floats{};
      const Floats step = L::Ratio(L::All(1), gain);
      Line line{step + step * correction, {}};
      Floats error = (squares - along * correction) * step * step;
      if constexpr (kCoding.minimums) {
        const Floats minimum = line.scale * (mean_ * gain + shift - mean_rest) - mean_;
        line.minimum = L::Max(minimum, Floats{});
        error += (line.minimum - minimum) * (line.minimum - minimum) * total_;
      }
      best.KeepIfBetter(line, error);
    }

   private:
    Group group_;
    float total_ = 0;
    Floats mean_{}, spread_{};
    Floats weighted_[kValues];
  };

  static Line Fit(Group group, Trials trials) {
    const Fitter fitter(group);
    const auto [low, high] = RangeOf(group.x);
    Best best;
    if constexpr (kCoding.minimums) {
      const Floats per_span = L::Ratio(L::All(1), high - low);
      fitter.Try(per_span * Levels::kHighest, -low * per_span * Levels::kHighest, best);
      for (int below = 0; below < trials.count; ++below) {
        for (int above = 0; above < trials.count; ++above) {
          const Floats gain = per_span * (Levels::kHighest + trials[below] + trials[above]);
          fitter.Try(gain, -low * gain - trials[below], best);
        }
      }
    } else {
      // The value of largest magnitude goes to the negative side, which reaches further.
      const Floats per_peak = L::Ratio(L::All(1), -low > high ? low : high);
      for (int t = 0; t < trials.count; ++t) {
        fitter.Try(per_peak * (Levels::kLowest - trials[t]), Floats{}, best);
        // Non-uniform levels are not symmetric, so also try mapping that value to the positive side.
        if constexpr (!Levels::kEven) fitter.Try(per_peak * (Levels::kHighest + trials[t]), Floats{}, best);
      }
    }
    const Floats gain = L::Ratio(L::All(1), best.line.scale);
    fitter.Try(gain, best.line.minimum * gain, best);
    return best.line;
  }

  static Floats ErrorOf(Group group, Line line) {
    const Floats gain = L::Ratio(L::All(1), line.scale);
    Floats sum{};
#pragma GCC unroll 4
    for (int i = 0; i < kValues; ++i) {
      const Floats target = kCoding.minimums ? group.x[i] + line.minimum : group.x[i];
      const Floats error = Levels::Nearest(target * gain) * line.scale - target;
      sum += error * error * group.weights[i];
    }
    return sum;
  }

  // The best line near `line`, in whole multiples of `unit`.
  static Line Snap(Group group, Line line, Line unit) {
    constexpr float kMin = std::min(kCoding.scale_max, 0);
    constexpr float kMax = kCoding.scale_max > 0 ? kCoding.scale_max : -kCoding.scale_max - 1;
    Best best;
    for (const float scale_offset : {0.0F, -1.0F, 1.0F}) {
      Line steps{L::Nearest(L::Ratio(line.scale, unit.scale) + scale_offset, kMin, kMax), {}};
      if constexpr (kCoding.minimums) {
        // Scale the minimum along with the scale, so that the value 0, where most values are, keeps its level.
        const Floats minimum = L::Ratio(line.minimum * L::Ratio(steps.scale * unit.scale, line.scale), unit.minimum);
        for (const float minimum_offset : {-0.5F, 0.5F}) {
          steps.minimum = L::Nearest(minimum + minimum_offset, 0, kMax);
          best.KeepIfBetter(steps, ErrorOf(group, steps * unit));
        }
      } else {
        best.KeepIfBetter(steps, ErrorOf(group, steps * unit));
      }
    }
    return best.line;
  }

  // The unit that best fits the groups' steps and the codes that they give.
  static Line Refit(const Floats* x, const float* weights, const std::array<Line, kGroups>& steps, Line unit) {
    // Least squares for the changes of the two, which multiply a = steps.scale * level and b = -steps.minimum.
    Floats aa{}, ab{}, bb{}, a_error{}, b_error{};
    for (int g = 0; g < kGroups; ++g) {
      const Line line = steps[g] * unit;
      const Floats gain = L::Ratio(L::All(1), line.scale);
      for (int i = g * kValues; i < (g + 1) * kValues; ++i) {
        const Floats target = x[i] + line.minimum, level = Levels::Nearest(target * gain);
        const Floats error = target - level * line.scale, a = level * steps[g].scale, weighted_a = a * weights[i];
        aa += weighted_a * a;
        a_error += weighted_a * error;
        if constexpr (kCoding.minimums) {
          const Floats weighted_b = -steps[g].minimum * weights[i];
          ab += weighted_b * a;
          bb -= weighted_b * steps[g].minimum;
          b_error += weighted_b * error;
        }
      }
    }
    const Floats determinant = aa * bb - ab * ab;
    const auto solvable = determinant > 1e-4F * aa * bb;
    const Floats scale =
        L::NearestHalf(unit.scale + (solvable ? (a_error * bb - b_error * ab) / determinant : L::Ratio(a_error, aa)));
    return {scale, L::NearestHalf(unit.minimum + L::Ratio(b_error - (scale - unit.scale) * ab, bb))};
  }

  static void Encode(const Floats* x, Line line, typename L::Ints* codes) {
    const Floats gain = L::Ratio(L::All(1), line.scale);
    for (int i = 0; i < kValues; ++i) codes[i] = Levels::Code((x[i] + line.minimum) * gain);
  }
};

}  // namespace caravan::kernels::quantize
