// Functions of single vectors of activations.
#pragma once

#include <bit>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/lanes.h"

namespace caravan::kernels::cpu {

template <class Isa>
struct VectorMath {
  using F = typename Isa::F;
  using U = typename Isa::U;

  // Adding this to a small float rounds it to an integer, which then stands in the low bits.
  static constexpr float kRounder = 0x1.8p23F;

  // Computes e^x to within 2 ULP. The result is zero for x below -87, and at most e^88.
  CARAVAN_INLINE static F Exp(F x) {
    const F capped = x > 88.0F ? Isa::Splat(88.0F) : x;
    const F rounded = Isa::MulAdd(capped, Isa::Splat(1.44269504F), Isa::Splat(kRounder));
    const F power = rounded - kRounder;
    const F rest =
        Isa::MulAdd(power, Isa::Splat(2.12194440e-4F), Isa::MulAdd(power, Isa::Splat(-0.693359375F), capped));
    F series = Isa::Splat(1.0F / 5040);
    for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
      series = Isa::MulAdd(series, rest, Isa::Splat(term));
    }
    return x < -87.0F ? F{} : series * F((U(rounded) + 127) << 23);
  }

  CARAVAN_INLINE static F Sigmoid(F x) { return 1.0F / (1.0F + Exp(-x)); }

  // cap * tanh(x / cap). Near zero the exponential form cancels, and the series takes over.
  CARAVAN_INLINE static F SoftCap(F x, float cap) {
    const F y = x * (1 / cap);
    const F s = y * y;
    const F series = x * (1.0F + s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835)))));
    return s < 0.0625F ? series : cap * (2.0F * Sigmoid(2.0F * y) - 1.0F);
  }

  static float Dot(const float* a, const float* b, int count) {
    F sums[2] = {};
    int i = 0;
    for (; i + 2 * Isa::kLanes <= count; i += 2 * Isa::kLanes) {
      sums[0] = Isa::MulAdd(Isa::Load(a + i), Isa::Load(b + i), sums[0]);
      sums[1] = Isa::MulAdd(Isa::Load(a + i + Isa::kLanes), Isa::Load(b + i + Isa::kLanes), sums[1]);
    }
    float sum = Isa::Sum(sums[0] + sums[1]);
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }

  static void RmsNorm(const float* in, const float* gain, float epsilon, int count, float* out) {
    const float scale = 1 / __builtin_sqrtf(Dot(in, in, count) / static_cast<float>(count) + epsilon);
    for (int i = 0; i < count; ++i) out[i] = in[i] * scale * gain[i];
  }

  static void AddScaled(const float* in, float scale, int count, float* out) {
    for (int i = 0; i < count; ++i) out[i] += in[i] * scale;
  }

  static void PutTile(const float* sums, bool add, const Rows& out) {
    const int whole = out.width / Isa::kLanes * Isa::kLanes;
    float* row = out.data;
    for (int t = 0; t < out.count; ++t, row += out.stride, sums += kTileRows) {
      for (int i = 0; i < whole; i += Isa::kLanes) {
        Isa::Store(add ? Isa::Load(row + i) + Isa::Load(sums + i) : Isa::Load(sums + i), row + i);
      }
      for (int i = whole; i < out.width; ++i) row[i] = add ? row[i] + sums[i] : sums[i];
    }
  }

  // The next three take a `count` that is a whole number of vectors.
  static void Activate(Activation activation, const float* up, int count, float* gate) {
    const auto apply = [&](const auto& product) CARAVAN_INLINE_LAMBDA {
      for (int i = 0; i < count; i += Isa::kLanes) {
        const F g = Isa::Load(gate + i);
        Isa::Store(product(g, Isa::Load(up + i)) * Sigmoid(g), gate + i);
      }
    };
    switch (activation.kind) {
      case Activation::Kind::kSilu:
        return apply([](F g, F u) CARAVAN_INLINE_LAMBDA { return g * u; });
      case Activation::Kind::kSitu:
        return apply([&](F g, F u) CARAVAN_INLINE_LAMBDA {
          return SoftCap(g, activation.gate_cap) * SoftCap(u, activation.up_cap);
        });
    }
  }

  static void Decay(const float* bias, float rate, float floor, int count, float* values) {
    for (int i = 0; i < count; i += Isa::kLanes) {
      Isa::Store(Exp(floor * Sigmoid(rate * (Isa::Load(values + i) + Isa::Load(bias + i)))), values + i);
    }
  }

  static void Gate(const float* gate, int count, float* values) {
    for (int i = 0; i < count; i += Isa::kLanes) {
      Isa::Store(Isa::Load(values + i) * Sigmoid(Isa::Load(gate + i)), values + i);
    }
  }

  // Compares bit patterns, which ranks NaN highest. A scale made from the result thus propagates NaN, which codes
  // cannot.
  CARAVAN_INLINE static float LargestMagnitude(const float* in, int count) {
    const auto larger = [](auto a, auto b) CARAVAN_INLINE_LAMBDA { return a > b ? a : b; };
    U largest{};
    for (int i = 0; i < count; i += Isa::kLanes) largest = larger(largest, Isa::template Load<U>(in + i) & 0x7fffffff);
    return std::bit_cast<float>(Isa::template Reduce<uint32_t>(largest, larger));
  }
};

}  // namespace caravan::kernels::cpu
