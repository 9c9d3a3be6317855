#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/routing.h"
#include "kernels/cuda/gpu/rowwise.h"
#include "kernels/sampling.h"

namespace caravan::kernels::cuda {
namespace {

// Keys below that of any score.
constexpr uint32_t kTaken = 0;
constexpr uint32_t kExcluded = 1;

// NaN cannot be sorted, so it ranks as minus infinity. It still reaches the logits.
CARAVAN_DEVICE uint32_t KeyOf(float score) { return sampling::Ordered(score == score ? score : -INFINITY); }

// Returns the index of the largest key, the lowest among equals, and marks it taken. A whole warp calls this.
CARAVAN_DEVICE int TakeBest(uint32_t* keys, int count) {
  uint32_t best = kTaken;
  int index = count;
#pragma unroll 4
  for (int i = Lane(); i < count; i += kWarp) {
    if (keys[i] > best) best = keys[i], index = i;
  }
  const uint32_t largest = __reduce_max_sync(kAllLanes, best);
  index = __reduce_min_sync(kAllLanes, best == largest ? index : count);
  if (index % kWarp == Lane()) keys[index] = kTaken;
  return index;
}

CARAVAN_DEVICE void ExcludeWeakGroups(const RouteArgs& a, uint32_t* keys, uint32_t* group_keys) {
  const int size = a.experts / a.groups;
  for (int group = Lane(); group < a.groups; group += kWarp) {
    uint32_t best = kTaken;
    uint32_t second = kTaken;
    for (int i = group * size; i < (group + 1) * size; ++i)
      second = max(second, min(best, keys[i])), best = max(best, keys[i]);
    group_keys[group] = KeyOf(sampling::FromOrdered(best) + (size > 1 ? sampling::FromOrdered(second) : 0));
  }
  for (int i = 0; i < a.kept_groups; ++i) TakeBest(group_keys, a.groups);
  __syncwarp();
  for (int i = Lane(); i < a.experts; i += kWarp) {
    if (group_keys[i / size] != kTaken) keys[i] = kExcluded;
  }
}

__global__ void RouteKernel(const RouteArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  auto* const scores = reinterpret_cast<float*>(SharedMemory());
  auto* const keys = reinterpret_cast<uint32_t*>(scores + a.experts);
  const float* const in = a.scores.At(blockIdx.x);
  float largest = -INFINITY;
  float total = 0;
  if (a.score == Routing::Score::kSoftmax) {
    for (int i = Thread(); i < a.experts; i += Threads()) largest = fmaxf(largest, in[i]);
    largest = BlockReduce(largest, Larger());
    for (int i = Thread(); i < a.experts; i += Threads()) total += expf(in[i] - largest);
    total = BlockReduce(total, Plus());
  }
  for (int i = Thread(); i < a.experts; i += Threads()) {
    const float bias = a.bias != nullptr ? a.bias[i] : 0;
    scores[i] = a.score == Routing::Score::kSoftmax ? expf(in[i] - largest) / total : 1 / (1 + expf(-in[i]));
    keys[i] = KeyOf(scores[i] + bias);
  }
  __syncthreads();
  if (Warp() > 0) return;

  if (a.groups > 1) ExcludeWeakGroups(a, keys, keys + a.experts);
  const int first = blockIdx.x * a.top_k;
  float chosen = 0;
  int own = 0;  // the choice whose rank is this lane
  for (int rank = 0; rank < a.top_k; ++rank) {
    const int expert = TakeBest(keys, a.experts);
    chosen += scores[expert];
    if (rank == Lane()) own = expert;
    if (rank % kWarp == Lane()) a.choices[first + rank] = static_cast<float>(expert);
  }
  const float scale = static_cast<float>(a.scale) / (a.normalize != 0 ? chosen + 1e-20F : 1);
  for (int rank = Lane(); rank < a.top_k; rank += kWarp) {
    const int expert = rank < kWarp ? own : static_cast<int>(a.choices[first + rank]);
    a.weights[first + rank] = scores[expert] * scale;
  }
}

// A counting sort. The order of one expert's pairs is not deterministic, but no result depends on it.
__global__ void __launch_bounds__(kSortThreads) SortKernel(const SortArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  auto* const cursors = reinterpret_cast<int*>(SharedMemory());
  for (int expert = Thread(); expert < a.local.count; expert += kSortThreads) cursors[expert] = 0;
  __syncthreads();
  for (int pair = Thread(); pair < a.pair_count; pair += kSortThreads) {
    if (const int expert = a.local.Of(pair); expert >= 0) atomicAdd(&cursors[expert], 1);
  }
  __syncthreads();

  const int share = Ceil(a.local.count, kSortThreads);
  const int begin = Thread() * share;
  const int end = min(begin + share, a.local.count);
  int pairs = 0;
  int tasks = 0;
  for (int expert = begin; expert < end; ++expert)
    pairs += cursors[expert], tasks += Ceil(cursors[expert], a.task_width);
  int pair = BlockPrefix(pairs);
  int task = BlockPrefix(tasks);
  for (int expert = begin; expert < end; ++expert) {
    const int count = cursors[expert];
    if (a.counts != nullptr) a.counts[expert] = count;
    for (int done = 0; done < count && a.tasks != nullptr; done += a.task_width) {
      a.tasks[task++] = {expert, pair + done, min(a.task_width, count - done)};
    }
    cursors[expert] = pair;
    pair += count;
  }
  for (int spare = BlockReduce(tasks, Plus()) + Thread(); spare < a.task_count; spare += kSortThreads)
    a.tasks[spare] = {};
  for (int pair = Thread(); pair < a.pair_count; pair += kSortThreads) {
    if (const int expert = a.local.Of(pair); expert >= 0) a.pairs[atomicAdd(&cursors[expert], 1)] = pair;
  }
}

__global__ void GatherExpertsKernel(const GatherExpertsArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int column = blockIdx.y * kRowChunk + 4 * Thread();
  if (column >= a.width) return;
  const int64_t first = blockIdx.x * a.top_k;
  const int stride = Ceil(a.width, 4);
  const float4* const outputs = reinterpret_cast<const float4*>(a.outputs) + first * stride + column / 4;
  float4 sum{};
#pragma unroll 8
  for (int rank = 0; rank < a.top_k; ++rank) {
    const float4 output = outputs[rank * stride];  // uninitialized for an expert that is not local
    const float weight = a.weights[first + rank];
    if (a.local.Of(first + rank) >= 0) sum = sum + output * weight;
  }
  AddQuad(a.out.At(blockIdx.x), column, a.width, sum);
}

}  // namespace

const Kernel<RouteArgs> kRouteKernel = RouteKernel;
const Kernel<SortArgs> kSortKernel = SortKernel;
const Kernel<GatherExpertsArgs> kGatherExpertsKernel = GatherExpertsKernel;

}  // namespace caravan::kernels::cuda
