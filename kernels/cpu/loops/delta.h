// The gated delta rule, one token after another. It costs about a hundredth of the projections around it.
#pragma once

#include "kernels/cpu/loops/vector_math.h"

namespace caravan::kernels::cpu {

template <class Isa>
struct DeltaRule {
  using F = typename Isa::F;
  using Math = VectorMath<Isa>;

  static void Run(const DeltaTask& task, float* scratch) {
    const int64_t dim = task.shape.head_dim;
    float* query = scratch;
    float* key = query + dim;
    float* value = key + dim;
    for (int t = 0; t < task.out.count; ++t) {
      Convolve(task, 0, task.query[t], query);
      Convolve(task, 1, task.key[t], key);
      Convolve(task, 2, task.value[t], value);
      Normalize(query, task.shape.head_dim, 1 / __builtin_sqrtf(static_cast<float>(dim)));
      Normalize(key, task.shape.head_dim, 1);
      const float* decay = task.decay[t];
      const F beta = Math::Sigmoid(Isa::Splat(*task.beta[t]));

      // Value columns are independent, so the state is kept as strips of them: [strip][key channel][column].
      for (int column = 0; column < dim; column += kStrip) {
        float* strip = task.state + column * dim;
        F update[kVectors] = {};
        F out[kVectors] = {};
        for (int i = 0; i < dim; ++i) {
          Each([&](int v, int at) CARAVAN_INLINE_LAMBDA {
            update[v] = Isa::MulAdd(Isa::Splat(key[i] * decay[i]), Isa::Load(&strip[i * kStrip + at]), update[v]);
          });
        }
        Each([&](int v, int at)
                 CARAVAN_INLINE_LAMBDA { update[v] = beta * (Isa::Load(value + column + at) - update[v]); });
        for (int i = 0; i < dim; ++i) {
          Each([&](int v, int at) CARAVAN_INLINE_LAMBDA {
            const F state = Isa::MulAdd(Isa::Splat(key[i]), update[v], decay[i] * Isa::Load(&strip[i * kStrip + at]));
            Isa::Store(state, &strip[i * kStrip + at]);
            out[v] = Isa::MulAdd(Isa::Splat(query[i]), state, out[v]);
          });
        }
        Each([&](int v, int at) CARAVAN_INLINE_LAMBDA { Isa::Store(out[v], task.out[t] + column + at); });
      }
    }
  }

 private:
  static constexpr int kStrip = kColumnMultiple;
  static constexpr int kVectors = kStrip / Isa::kLanes;

  CARAVAN_INLINE static void Each(const auto& body) {
    Repeat<kVectors>([&](int v) CARAVAN_INLINE_LAMBDA { body(v, v * Isa::kLanes); });
  }

  // The causal convolution and its SiLU. The history, oldest first, follows the matrix in the state.
  static void Convolve(const DeltaTask& task, int which, const float* in, float* out) {
    const int64_t dim = task.shape.head_dim;
    const int64_t taps = task.shape.conv_taps;
    const int64_t channels = dim * task.shape.heads;
    const float* weights = task.conv + which * taps * channels;
    float* history = task.state + dim * dim + which * (taps - 1) * dim;
    for (int i = 0; i < dim; i += Isa::kLanes) {
      F newer = Isa::Load(in + i);
      F sum = newer * Isa::Load(weights + (taps - 1) * channels + i);
      for (int64_t tap = taps - 2; tap >= 0; --tap) {
        const F older = Isa::Load(history + tap * dim + i);
        Isa::Store(newer, history + tap * dim + i);
        sum = Isa::MulAdd(older, Isa::Load(weights + tap * channels + i), sum);
        newer = older;
      }
      Isa::Store(sum * Math::Sigmoid(sum), out + i);
    }
  }

  static void Normalize(float* vector, int count, float length) {
    const float scale = length / __builtin_sqrtf(Math::Dot(vector, vector, count) + 1e-6F);
    for (int i = 0; i < count; ++i) vector[i] *= scale;
  }
};

}  // namespace caravan::kernels::cpu
