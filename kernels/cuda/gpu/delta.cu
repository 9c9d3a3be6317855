#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/delta.h"

namespace caravan::kernels::cuda {
namespace {

static_assert(kDeltaThreads >= kMaxDeltaDim, "a thread takes one channel");

CARAVAN_DEVICE float* HeadState(const DeltaArgs& a, const SequenceInfo& sequence) {
  return a.state + (int64_t{sequence.slot} * a.heads + blockIdx.y) * a.head_floats;
}

// This thread's channel of a convolution's history.
CARAVAN_DEVICE float* History(const DeltaArgs& a, const SequenceInfo& sequence, int which) {
  return HeadState(a, sequence) + (a.dim + which * (a.taps - 1)) * a.dim + Thread();
}

// This thread's channel of the input at a token of this step, or before it if negative.
CARAVAN_DEVICE float InputAt(const DeltaArgs& a, const SequenceInfo& sequence, int which, int token) {
  if (token >= 0) return a.inputs[which].At(sequence.first_row + token, blockIdx.y)[Thread()];
  return sequence.position == 0 ? 0 : History(a, sequence, which)[(token + a.taps - 1) * a.dim];
}

__global__ void DecayKernel(const DecayArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  if (Thread() >= a.dim) return;
  float& value = a.values.At(blockIdx.x, blockIdx.y)[Thread()];
  value = expf(a.floor * Sigmoid(a.rate[blockIdx.y] * (value + a.bias[blockIdx.y * a.dim + Thread()])));
}

__global__ void PrepareDeltaKernel(const __grid_constant__ DeltaArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int row = blockIdx.x;
  int index = 0;
  for (int span = a.sequence_count; span > 1; span -= span / 2) {
    if (a.sequences[index + span / 2].first_row <= row) index += span / 2;
  }
  const SequenceInfo sequence = a.sequences[index];
  const bool active = Thread() < a.dim;
  const int channel = blockIdx.y * a.dim + Thread();
  float values[3] = {};
  Unroll<3>([&](int which) {
    for (int tap = 0; tap < a.taps && active; ++tap) {
      values[which] += a.conv[(which * a.taps + tap) * a.heads * a.dim + channel] *
                       InputAt(a, sequence, which, row - sequence.first_row + tap - (a.taps - 1));
    }
    values[which] *= Sigmoid(values[which]);
  });
  Unroll<2>([&](int which) { values[which] *= rsqrtf(BlockReduce(values[which] * values[which], Plus()) + 1e-6F); });
  if (!active) return;
  float* const out = a.prepared + (int64_t{row} * a.heads + blockIdx.y) * 4 * a.dim + Thread();
  out[0] = values[0] * rsqrtf(static_cast<float>(a.dim));
  out[a.dim] = values[1];
  out[2 * a.dim] = values[2];
  out[3 * a.dim] = a.decay.At(row, blockIdx.y)[Thread()];
}

// A warp keeps four columns of the matrix in registers, and reads each token while it works on the one before.
__global__ void DeltaKernel(const __grid_constant__ DeltaArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const SequenceInfo sequence = a.sequences[blockIdx.z];
  for (int which = 0; which < 3 && blockIdx.x == 0 && Thread() < a.dim; ++which) {
    for (int i = 0; i < a.taps - 1; ++i) {
      History(a, sequence, which)[i * a.dim] = InputAt(a, sequence, which, sequence.count - (a.taps - 1) + i);
    }
  }
  const int column = blockIdx.x * kDeltaBlockColumns + 4 * Warp();
  if (column >= a.dim) return;

  struct Token {
    float4 query, key, value, decay;
    float beta;
  };
  const auto load = [&](int token) {
    const int row = sequence.first_row + min(token, sequence.count - 1);
    const float* const in = a.prepared + (int64_t{row} * a.heads + blockIdx.y) * 4 * a.dim;
    const auto quad = [&](int which, int at) {
      return at < a.dim ? __ldca(reinterpret_cast<const float4*>(in + which * a.dim + at)) : float4{};
    };
    return Token{quad(0, 4 * Lane()), quad(1, 4 * Lane()), quad(2, column), quad(3, 4 * Lane()),
                 a.beta.At(row)[blockIdx.y]};
  };
  float* const matrix = HeadState(a, sequence) + column * a.dim;
  float4 state[4];
  Unroll<4>(
      [&](int j) { state[j] = sequence.position == 0 ? float4{} : LoadQuad(matrix + j * a.dim, 4 * Lane(), a.dim); });
  Token next = load(0);
  for (int token = 0; token < sequence.count; ++token) {
    const Token t = next;
    next = load(token + 1);
    const float beta = Sigmoid(t.beta);
    const float values[4] = {t.value.x, t.value.y, t.value.z, t.value.w};
    float out[4];
    Unroll<4>([&](int j) {
      state[j] = state[j] * t.decay;
      state[j] = state[j] + t.key * (beta * (values[j] - WarpSum(Dot(t.key, state[j]))));
      out[j] = WarpSum(Dot(t.query, state[j]));
    });
    if (Lane() == 0)
      StoreQuad(a.out.At(sequence.first_row + token, blockIdx.y), column, a.dim, {out[0], out[1], out[2], out[3]});
  }
  Unroll<4>([&](int j) { StoreQuad(matrix + j * a.dim, 4 * Lane(), a.dim, state[j]); });
}

}  // namespace

const Kernel<DecayArgs> kDecayKernel = DecayKernel;
const Kernel<DeltaArgs> kPrepareDeltaKernel = PrepareDeltaKernel;
const Kernel<DeltaArgs> kDeltaKernel = DeltaKernel;

}  // namespace caravan::kernels::cuda
