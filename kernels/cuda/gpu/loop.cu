#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/loop.h"

namespace caravan::kernels::cuda {
namespace {

CARAVAN_DEVICE volatile int& SharedWithHost(int& value) { return value; }

__global__ void AdvanceKernel(const AdvanceArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const LoopState state = *a.state;
  const DrawResult result = *a.result;
  const int top_count = max(a.settings->top_count, 0);
  const int seen_count = a.seen != nullptr ? a.settings->seen_count : 0;

  for (int i = Thread(); i < top_count; i += Threads()) a.tops[int64_t{state.drawn} * top_count + i] = a.top[i];
  if (Thread() == 0) a.results[state.drawn] = result;
  __threadfence_system();

  bool ends = false;
  for (int i = Thread(); i < state.end_count; i += Threads()) ends = ends || a.end_tokens[i] == result.token;
  bool counted = false;
  for (int i = Thread(); i < seen_count; i += Threads()) {
    if (a.seen[i].token == result.token) ++a.seen[i].output_count, counted = true;
  }
  ends = __syncthreads_or(ends);
  counted = __syncthreads_or(counted);
  if (Thread() > 0) return;

  __threadfence_system();
  SharedWithHost(a.signals->drawn) = a.state->drawn = state.drawn + 1;
  if (a.seen != nullptr && !counted) a.seen[a.settings->seen_count++] = {result.token, 1};
  ++a.row->position, ++a.sequence->position, ++a.settings->position;
  a.state->token = result.token;
  a.state->more =
      result.finite != 0 && !ends && state.drawn + 1 < state.max_draws && SharedWithHost(a.signals->stop) == 0;
}

__global__ void RepeatKernel(const RepeatArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  if (Thread() == 0) cudaGraphSetConditional(a.condition, *a.more);
}

}  // namespace

const Kernel<AdvanceArgs> kAdvanceKernel = AdvanceKernel;
const Kernel<RepeatArgs> kRepeatKernel = RepeatKernel;

}  // namespace caravan::kernels::cuda
