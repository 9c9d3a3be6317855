// The product kernels that do not depend on the weight format.

#include "kernels/cuda/gpu/product.cuh"

namespace caravan::kernels::cuda {
namespace {

__global__ void SplitKReduceKernel(const __grid_constant__ Product p, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int quad = blockIdx.x * kReduceThreads + Thread();
  if (quad >= 4 * p.strips) return;
  const int64_t line_quads = p.strips * p.Matrices() * 4;
  QuadEpilogue(p, quad / 4, quad % 4, blockIdx.y, 0, [&](int up) {
    const float4* partial = reinterpret_cast<const float4*>(p.partials) + blockIdx.y * line_quads +
                            (quad / 4 * p.Matrices() + up) * 4 + quad % 4;
    float4 splits[kGemvWarps];
#pragma unroll
    for (int i = 0; i < kGemvWarps; ++i) splits[i] = i < p.SplitCount() ? partial[i * p.tokens * line_quads] : float4{};
    float4 total{};
#pragma unroll
    for (const float4& split : splits) total = total + split;
    return total;
  });
}

// Adds each of a lane's values over the warp, as WarpSum would, but halves their number at each exchange. Lane l is
// left with the sums from l * kCount / 32.
template <int kCount, int kDistance = kWarp / 2>
CARAVAN_DEVICE void ScatterSums(float* values) {
  if constexpr (kDistance > 0 && kCount == 1) {
    values[0] = WarpReduce<2 * kDistance>(values[0], Plus());
  } else if constexpr (kDistance > 0) {
    const bool upper = (Lane() & kDistance) != 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float low = values[i];
      const float high = values[i + kCount / 2];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kDistance);
    }
    ScatterSums<kCount / 2, kDistance / 2>(values);
  }
}

// The threads divide the columns in the same way for every kSide, so GEMV and GEMM give the same bits.
template <int kSide>
__global__ void __launch_bounds__(kFloatThreads) FloatKernel(const __grid_constant__ Product p, LaunchMode mode) {
  constexpr int kSums = kSide * kSide;
  constexpr int kLaneSums = Ceil(kSums, kWarp);
  constexpr int kUnroll = kSide == 1 ? 8 : 1;
  const AwaitedGridDependency dependency(mode);
  const Target& target = p.targets[0];
  const int head = blockIdx.z;
  const int first = blockIdx.y * kSide;
  const ExpertTask task =
      p.tasks != nullptr ? p.tasks[blockIdx.y] : ExpertTask{head, first, min(kSide, p.tokens - first)};
  if (task.count == 0) return;
  const auto row_of = [&](int token) {
    const int at = task.first + min(token, task.count - 1);
    return p.tasks != nullptr ? p.pairs[at] : at;
  };

  const float4* in[kSide];
  const float4* weights[kSide];
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    const int64_t row = min(static_cast<int>(blockIdx.x) * kSide + i, target.rows - 1);
    in[i] = reinterpret_cast<const float4*>(p.in.At(row_of(i) / p.pairs_per_input, head));
    weights[i] = reinterpret_cast<const float4*>(target.weights + task.matrix * p.matrix_bytes) + row * (p.columns / 4);
  }
  float sums[kSums] = {};
  for (int base = Thread(); base < p.columns / 4; base += kUnroll * kFloatThreads) {
    float4 x[kUnroll][kSide];
    float4 w[kUnroll][kSide];
#pragma unroll
    for (int i = 0; i < kUnroll * kSide; ++i) {
      const int quad = base + i / kSide * kFloatThreads;
      x[i / kSide][i % kSide] = quad < p.columns / 4 ? in[i % kSide][quad] : float4{};
      w[i / kSide][i % kSide] = quad < p.columns / 4 ? weights[i % kSide][quad] : float4{};
    }
#pragma unroll
    for (int i = 0; i < kUnroll * kSums; ++i) {
      sums[i % kSums] = Dot(w[i / kSums][i % kSide], x[i / kSums][i % kSums / kSide], sums[i % kSums]);
    }
  }

  __shared__ float partial[kFloatThreads / kWarp][kWarp * kLaneSums];
  ScatterSums<kSums>(sums);
#pragma unroll
  for (int i = 0; i < kLaneSums; ++i) partial[Warp()][Lane() * kLaneSums + i] = sums[i];
  __syncthreads();
  const int row = blockIdx.x * kSide + Thread() % kSide;
  if (Thread() / kSide >= task.count || row >= target.rows) return;
  float sum = 0;
  for (int warp = 0; warp < Warps(); ++warp) sum += partial[warp][Thread()];
  float& out = target.out.At(row_of(Thread() / kSide), head)[row];
  out = p.epilogue == Epilogue::kStore ? sum
        : p.epilogue == Epilogue::kAdd ? out + sum
                                       : Activate(p.activation, sum, out);
}

}  // namespace

const Kernel<Product> kSplitKReduceKernel = SplitKReduceKernel;
const Kernel<Product> kFloatGemvKernel = FloatKernel<1>;
const Kernel<Product> kFloatGemmKernel = FloatKernel<kFloatGemmSide>;

}  // namespace caravan::kernels::cuda
