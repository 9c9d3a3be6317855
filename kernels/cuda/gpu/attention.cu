// The attention kernels that work for any head size.

#include "kernels/cuda/gpu/cache.cuh"

namespace caravan::kernels::cuda {
namespace {

__global__ void StoreKernel(const StoreArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const RowInfo row = a.batch.rows[blockIdx.x];
  const int token = row.position % kPageTokens;
  const CacheVectors vectors(a.cache, a.batch.pages[row.first_page + row.position / kPageTokens], blockIdx.y,
                             blockIdx.z);
  const float* const in = (blockIdx.z == 0 ? a.keys : a.values).At(blockIdx.x, blockIdx.y);
  float largest = 0;
  if (vectors.type == KvType::kFp8) {
    // A value that is not finite makes the scale infinite, so that it is not lost.
    for (int i = Thread(); i < vectors.dim; i += Threads())
      largest = fmaxf(largest, in[i] == in[i] ? fabsf(in[i]) : INFINITY);
    largest = BlockReduce(largest, Larger());
    if (Thread() == 0) vectors.scales[token] = largest / kLargestFp8;
  }
  for (int i = Thread(); i < vectors.dim; i += Threads()) {
    const int index = token * vectors.dim + i;
    const float x = in[i];
    if (vectors.type == KvType::kF32) vectors.As<float>()[index] = x;
    if (vectors.type == KvType::kF16) vectors.As<uint16_t>()[index] = PackHalves(x, 0);
    if (vectors.type == KvType::kBf16) vectors.As<uint16_t>()[index] = PackBfloats(x, 0);
    if (vectors.type == KvType::kFp8)
      vectors.As<uint8_t>()[index] = largest > 0 ? ToFp8(x * (kLargestFp8 / largest)) : 0;
  }
}

// Merges a decode row's splits with an online softmax. Each warp takes every eighth split.
__global__ void MergeSplitsKernel(const AttentionArgs a, LaunchMode mode) {
  constexpr int kWarps = kAttentionThreads / kWarp;
  const AwaitedGridDependency dependency(mode);
  const int row = a.first + blockIdx.z;
  const int splits = Splits(a.batch.rows[row].position, a.max_splits).count;
  const int stride = a.value_dim + kPartialExtra;
  const float* const partials = a.partials + (int64_t{blockIdx.z} * a.heads + blockIdx.y) * a.splits * stride;
  const int column = blockIdx.x * kPiece + 4 * Lane();

  float4 sum{};
  float largest = -INFINITY;
  float total = 0;
#pragma unroll 4
  for (int split = Warp(); split < splits; split += kWarps) {
    const auto* const partial = reinterpret_cast<const float4*>(partials + split * stride);
    const float4 extra = partial[a.value_dim / 4];
    const float4 value = partial[min(column, a.value_dim) / 4];
    const float next = fmaxf(largest, extra.x);
    sum = sum * exp2f(largest - next) + value * exp2f(extra.x - next);
    total = total * exp2f(largest - next) + extra.y * exp2f(extra.x - next);
    largest = next;
  }
  __shared__ float4 sums[kWarps][kWarp];
  __shared__ float2 extras[kWarps];
  sums[Warp()][Lane()] = sum;
  if (Lane() == 0) extras[Warp()] = {largest, total};
  __syncthreads();
  if (Warp() > 0) return;
  for (const float2& extra : extras) largest = fmaxf(largest, extra.x);
  sum = {};
  total = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    const float weight = exp2f(extras[warp].x - largest);
    sum = sum + sums[warp][Lane()] * weight;
    total += extras[warp].y * weight;
  }
  StoreQuad(a.out.At(row, blockIdx.y), column, a.value_dim, sum * (1 / total));
}

__global__ void FloatAttentionKernel(const AttentionArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  auto* const scores = reinterpret_cast<float*>(SharedMemory());
  float* const sums = scores + kPageTokens;
  const RowInfo row = a.batch.rows[blockIdx.x];
  const float* const query = a.queries.At(blockIdx.x, blockIdx.y);
  const int cache_head = blockIdx.y / (a.heads / a.cache.heads);
  for (int i = Thread(); i < a.value_dim; i += Threads()) sums[i] = 0;
  float largest = -INFINITY;
  float total = 0;
  for (int first = 0; first <= row.position; first += kPageTokens) {
    const int page = a.batch.pages[row.first_page + first / kPageTokens];
    const int tokens = min(kPageTokens, row.position + 1 - first);
    const CacheVectors keys(a.cache, page, cache_head, false);
    const CacheVectors values(a.cache, page, cache_head, true);
    for (int token = Warp(); token < tokens; token += Warps()) {
      float dot = 0;
      for (int i = Lane(); i < keys.dim; i += kWarp) dot = fmaf(query[i], keys.At(token, i), dot);
      dot = WarpSum(dot);
      if (Lane() == 0) scores[token] = dot * a.scale;
    }
    __syncthreads();
    const float before = largest;
    for (int token = 0; token < tokens; ++token) largest = fmaxf(largest, scores[token]);
    const float shrink = __expf(before - largest);
    total *= shrink;
    for (int token = 0; token < tokens; ++token) total += __expf(scores[token] - largest);
    for (int i = Thread(); i < a.value_dim; i += Threads()) {
      float sum = sums[i] * shrink;
      for (int token = 0; token < tokens; ++token)
        sum = fmaf(__expf(scores[token] - largest), values.At(token, i), sum);
      sums[i] = sum;
    }
    __syncthreads();
  }
  for (int i = Thread(); i < a.value_dim; i += Threads()) a.out.At(blockIdx.x, blockIdx.y)[i] = sums[i] / total;
}

}  // namespace

const Kernel<StoreArgs> kStoreKernel = StoreKernel;
const Kernel<AttentionArgs> kMergeSplitsKernel = MergeSplitsKernel;
const Kernel<AttentionArgs> kFloatAttentionKernel = FloatAttentionKernel;

}  // namespace caravan::kernels::cuda
