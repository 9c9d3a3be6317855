// Arithmetic on one value from each of several rows. No operation mixes lanes, so a row's result depends neither on its
// neighbours nor on how many lanes a processor has.
#pragma once

#include <cstdint>

namespace caravan::kernels::quantize {

// `Vectors` names two of the compiler's vector types, Floats and Ints, of as many lanes.
template <class Vectors>
struct Lanes {
  using Floats = typename Vectors::Floats;
  using Ints = typename Vectors::Ints;

  static constexpr int kCount = sizeof(Floats) / sizeof(float);

  static Floats All(float value) { return Floats{} + value; }
  static Ints Bits(Floats value) { return __builtin_bit_cast(Ints, value); }
  static Floats FromBits(Ints bits) { return __builtin_bit_cast(Floats, bits); }
  static Ints Whole(Floats value) { return __builtin_convertvector(value, Ints); }

  static Floats Min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats Max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats Abs(Floats value) { return FromBits(Bits(value) & 0x7fffffff); }
  static Floats Clamp(Floats value, float least, float most) { return Min(Max(value, All(least)), All(most)); }

  // A divisor too small for the quotient to be safe counts as 0, and gives 0.
  static Floats Ratio(Floats value, Floats divisor) { return Abs(divisor) > 1e-18F ? value / divisor : Floats{}; }

  // Rounds and clamps. Adding kShift leaves no bits for a fraction, and the sum is clamped as an integer, which takes
  // fewer instructions.
  static Floats Nearest(Floats value, float least, float most) {
    constexpr float kShift = 0x1.8p23F;
    const Ints low = Bits(All(least + kShift)), high = Bits(All(most + kShift));
    Ints bits = Bits(value + kShift);
    bits = bits > low ? bits : low;
    return FromBits(bits < high ? bits : high) - kShift;
  }

  // The nearest value with `mantissa` bits, in a type whose least normal value is `least`. Ties go to even.
  static Floats Narrowed(Floats value, int mantissa, float least) {
    const Floats power = FromBits(Bits(Max(Abs(value), All(least))) & 0x7f800000);
    const Floats shift = power * (1.5F * static_cast<float>(1 << (23 - mantissa)));
    return (value + shift) - shift;
  }

  static constexpr float kLargestHalf = 65504;

  static Floats NearestHalf(Floats value) { return Narrowed(Clamp(value, -kLargestHalf, kLargestHalf), 10, 0x1p-14F); }

  // Like NearestHalf(), but the smallest values are rounded away from 0. They have so few bits that the nearest F16 may
  // be much too small.
  static Floats SufficientHalf(Floats value) {
    constexpr float kMin = 0x1p-24F;
    const Floats nearest = NearestHalf(value), further = nearest + (value < 0 ? All(-kMin) : All(kMin));
    return Abs(nearest) < Min(Abs(value), All(16 * kMin)) ? further : nearest;
  }

  // Returns the F16 bits of a value that an F16 holds exactly.
  static Ints HalfBits(Floats value) { return Bits(Abs(value) * 0x1p-112F) >> 13 | (Bits(value) >> 16 & 0x8000); }
};

}  // namespace caravan::kernels::quantize
