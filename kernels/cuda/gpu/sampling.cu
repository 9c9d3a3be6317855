#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/sampling.h"
#include "kernels/sampling.h"

namespace caravan::kernels::cuda {
namespace {

using namespace sampling;
using Wide = unsigned long long;

constexpr int kThreadTokens = kPartTokens / kSampleThreads;

// Whether this block is the last of its row to get here, in which case it sees what the others wrote.
CARAVAN_DEVICE bool ArrivesLast(DrawState& state) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(Thread() == 0 && atomicInc(&state.arrivals, gridDim.x - 1) == gridDim.x - 1);
  __threadfence();
  return last;
}

// A thread's consecutive tokens of one part.
struct ThreadLogits {
  float logits[kThreadTokens];
  int first, count;

  CARAVAN_DEVICE ThreadLogits(const SampleArgs& a, const View& view, int part)
      : first(part * kPartTokens + Thread() * kThreadTokens), count(static_cast<int>(a.vocabulary) - first) {
    Unroll<kThreadTokens / 4>([&](int i) {
      const float4 v = LoadQuad(view.At(blockIdx.y), first + 4 * i, static_cast<int>(a.vocabulary));
      logits[4 * i] = v.x, logits[4 * i + 1] = v.y, logits[4 * i + 2] = v.z, logits[4 * i + 3] = v.w;
    });
  }

  CARAVAN_DEVICE void ForEach(auto visit) const {
    Unroll<kThreadTokens>([&](int i) {
      if (i < count) visit(first + i, logits[i]);
    });
  }
};

// The tokens that pass min-p and the top-k and top-p cutoffs found so far.
struct Filter {
  float largest, logit_scale, min_p;
  Wide floor;

  CARAVAN_DEVICE Filter(const DrawSettings& s, const DrawState& state)
      : largest(ValueOf(state.best)), logit_scale(s.logit_scale), min_p(s.min_p), floor(state.floor) {}

  CARAVAN_DEVICE void ForEachKept(const ThreadLogits& tokens, auto visit) const {
    tokens.ForEach([&](TokenId token, float logit) {
      const float odds = Odds(logit, largest, logit_scale);
      const Wide key = Wide{__float_as_uint(odds)} << 24 | (kMaxVocabulary - 1 - token);
      if (odds >= min_p && key >= floor) visit(token, key, Mass(odds));
    });
  }

  CARAVAN_DEVICE Wide TotalMass(const ThreadLogits& tokens) const {
    Wide total = 0;
    ForEachKept(tokens, [&](TokenId, Wide, uint32_t mass) { total += mass; });
    return total;
  }
};

__global__ void AdjustKernel(const SampleArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const DrawSettings s = a.settings[blockIdx.x];
  float* const logits = a.adjusted.At(blockIdx.x);
  const LogitBias* const biases = a.biases + s.first_bias;
  for (int i = Thread(); i < s.bias_count; i += Threads()) {
    const TokenId token = biases[i].token;
    if (i > 0 && biases[i - 1].token == token) continue;
    for (int j = i; j < s.bias_count && biases[j].token == token; ++j)
      logits[token] = Finite(logits[token] + biases[j].bias);
  }
  __syncthreads();
  for (int i = Thread(); i < s.seen_count; i += Threads()) {
    const SeenToken seen = a.seen[s.first_seen + i];
    logits[seen.token] = Penalize(logits[seen.token], seen.output_count, s.repetition, s.frequency, s.presence);
  }
  __syncthreads();
  for (int token = Thread(); token < a.vocabulary && s.first_mask_word >= 0; token += Threads()) {
    if ((a.masks[s.first_mask_word + token / 32] >> token % 32 & 1) == 0) logits[token] = -INFINITY;
  }
}

__global__ void ArgmaxKernel(const SampleArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  DrawState& state = a.states[blockIdx.y];
  const TokenId target = a.settings[blockIdx.y].target;
  ThreadLogits tokens(a, a.logits, blockIdx.x);
  tokens.ForEach([&](TokenId, float logit) {
    if (!(fabsf(logit) <= FLT_MAX)) state.not_finite = 1;
  });
  if (a.adjusted.data != a.logits.data) tokens = ThreadLogits(a, a.adjusted, blockIdx.x);
  Wide best = 0;
  tokens.ForEach([&](TokenId token, float logit) { best = max(best, Wide{RankOf(logit, token)}); });
  best = BlockReduce(best, Larger());
  if (Thread() == 0) atomicMax(&state.best, best);
  if (!ArrivesLast(state) || Thread() > 0) return;
  state.token = target >= 0 ? target : TokenOf(state.best);
  a.results[blockIdx.y] = {state.token, 0, state.not_finite == 0};
}

// One pass of radix selection: finds the cutoff's next digit, from a histogram of the tokens that match its prefix.
__global__ void RadixSelectKernel(const SampleArgs a, LaunchMode mode) {
  constexpr int kBins = 1 << kDigitBits;
  constexpr int kThreadBins = kBins / kSampleThreads;
  const AwaitedGridDependency dependency(mode);
  const DrawSettings s = a.settings[blockIdx.y];
  DrawState& state = a.states[blockIdx.y];
  const ThreadLogits tokens(a, a.adjusted, blockIdx.x);
  const Filter filter(s, state);
  const Wide prefix = a.digit == 0 ? 0 : state.prefix;
  Wide wanted = state.wanted;
  if (s.logit_scale == 0 || state.not_finite != 0 || (a.by_mass != 0 ? s.top_p >= 1 : s.top_k == 0)) return;

  // Atomics in shared memory add 32 bits at a time, so each mass is added as two 16-bit halves.
  __shared__ uint32_t low[kBins], high[kBins];
  for (int bin = Thread(); bin < kBins; bin += kSampleThreads) low[bin] = high[bin] = 0;
  __syncthreads();
  const int shift = (kDigits - 1 - a.digit) * kDigitBits;
  filter.ForEachKept(tokens, [&](TokenId, Wide key, uint32_t mass) {
    if (key >> (shift + kDigitBits) != prefix) return;
    const uint32_t weight = a.by_mass != 0 ? mass : 1;
    if (weight % 65536 != 0) atomicAdd(&low[(key >> shift) % kBins], weight % 65536);
    if (weight / 65536 != 0) atomicAdd(&high[(key >> shift) % kBins], weight / 65536);
  });
  __syncthreads();
  for (int bin = Thread(); bin < kBins; bin += kSampleThreads) {
    if ((low[bin] | high[bin]) != 0) atomicAdd(&state.histogram[bin], low[bin] + (Wide{high[bin]} << 16));
  }
  if (!ArrivesLast(state)) return;

  const int top_bin = kBins - 1 - Thread() * kThreadBins;
  Wide weights[kThreadBins];
  Wide own = 0;
  Unroll<kThreadBins>([&](int i) { own += weights[i] = state.histogram[top_bin - i]; });
  Unroll<kThreadBins>([&](int i) { state.histogram[top_bin - i] = 0; });
  if (a.digit == 0) {
    const Wide total = BlockReduce(own, Plus());
    wanted = a.by_mass != 0 ? NucleusMass(total, s.top_p) : min(total, static_cast<Wide>(s.top_k));
  }
  Wide above = BlockPrefix(own);
  Unroll<kThreadBins>([&](int i) {
    if (above < wanted && wanted <= above + weights[i]) {
      state.prefix = prefix << kDigitBits | (top_bin - i);
      state.wanted = wanted - above;
      if (shift == 0) state.floor = state.prefix;
    }
    above += weights[i];
  });
}

__global__ void DrawKernel(const SampleArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const DrawSettings s = a.settings[blockIdx.y];
  DrawState& state = a.states[blockIdx.y];
  const ThreadLogits own_tokens(a, a.adjusted, blockIdx.x);
  const Filter filter(s, state);
  if (s.logit_scale == 0 || state.not_finite != 0) return;
  Wide* const masses = a.part_masses + blockIdx.y * gridDim.x;
  const Wide part_mass = BlockReduce(filter.TotalMass(own_tokens), Plus());
  if (Thread() == 0) masses[blockIdx.x] = part_mass;
  if (!ArrivesLast(state)) return;

  const int parts_each = Ceil(gridDim.x, kSampleThreads);
  const int first_part = Thread() * parts_each;
  const int part_end = min(first_part + parts_each, static_cast<int>(gridDim.x));
  Wide own = 0;
  for (int part = first_part; part < part_end; ++part) own += masses[part];
  // The subtraction is unsigned, so an offset before this thread's parts wraps around to more than any mass.
  Wide offset = RandomBelow(s.seed, s.position, BlockReduce(own, Plus()));
  offset -= BlockPrefix(own);
  __shared__ int chosen_part;
  __shared__ Wide part_offset;
  for (int part = first_part; part < part_end; offset -= masses[part++]) {
    if (offset < masses[part]) chosen_part = part, part_offset = offset;
  }
  __syncthreads();
  const ThreadLogits tokens(a, a.adjusted, chosen_part);
  offset = part_offset - BlockPrefix(filter.TotalMass(tokens));
  filter.ForEachKept(tokens, [&](TokenId token, Wide, uint32_t mass) {
    if (offset < mass) a.results[blockIdx.y].token = state.token = token;
    offset -= mass;
  });
}

// Computes the logprobs. For the top tokens, each thread tracks the best of its own. When that one is taken, the whole
// block finds the thread's next best.
__global__ void __launch_bounds__(kLogprobsThreads) LogprobsKernel(const SampleArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const DrawSettings s = a.settings[blockIdx.x];
  const DrawState& state = a.states[blockIdx.x];
  if (s.top_count < 0 || state.not_finite != 0) return;
  const float* const logits = a.logits.At(blockIdx.x);
  const auto best_below = [&](Wide limit, int first, int step) {
    Wide best = 0;
#pragma unroll 8
    for (int token = first; token < a.vocabulary; token += step) {
      const Wide rank = RankOf(logits[token], token);
      if (rank < limit) best = max(best, rank);
    }
    return best;
  };
  Wide own = best_below(~Wide{0}, Thread(), Threads());
  const float largest = ValueOf(BlockReduce(own, Larger()));
  Wide total = 0;
#pragma unroll 8
  for (int token = Thread(); token < a.vocabulary; token += Threads()) {
    total += static_cast<Wide>(Odds(logits[token], largest, kLog2E) * 0x1p39F);
  }
  const double normalizer = largest + log(static_cast<double>(BlockReduce(total, Plus())) * 0x1p-39);
  if (Thread() == 0) a.results[blockIdx.x].logprob = static_cast<float>(logits[state.token] - normalizer);
  for (int i = 0; i < s.top_count; ++i) {
    const Wide best = BlockReduce(own, Larger());
    const int owner = TokenOf(best) % Threads();
    if (Thread() == 0) a.top[s.first_top + i] = {TokenOf(best), static_cast<float>(ValueOf(best) - normalizer)};
    const Wide next = BlockReduce(best_below(best, owner + Thread() * Threads(), Threads() * Threads()), Larger());
    if (Thread() == owner) own = next;
  }
}

}  // namespace

const Kernel<SampleArgs> kAdjustKernel = AdjustKernel;
const Kernel<SampleArgs> kArgmaxKernel = ArgmaxKernel;
const Kernel<SampleArgs> kRadixSelectKernel = RadixSelectKernel;
const Kernel<SampleArgs> kDrawKernel = DrawKernel;
const Kernel<SampleArgs> kLogprobsKernel = LogprobsKernel;

}  // namespace caravan::kernels::cuda
