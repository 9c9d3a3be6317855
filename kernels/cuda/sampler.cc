#include "kernels/cuda/sampler.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/sampler.h"
#include "kernels/cuda/moves.h"
#include "kernels/sampling.h"

namespace caravan::kernels::cuda {
namespace {

// The draws of all the rows, as the kernels take them.
struct Request {
  std::vector<DrawSettings> settings;
  std::vector<LogitBias> biases;
  std::vector<SeenToken> seen;
  std::vector<uint32_t> masks;
  int top_count = 0;

  void Add(const Draw& draw, int vocabulary) {
    const SamplingParams& params = *draw.params;
    DrawSettings& s =
        settings.emplace_back(DrawSettings{.target = draw.target.value_or(-1), .top_count = -1, .first_mask_word = -1});
    if (draw.target || params.top_logprobs) {
      s.first_top = top_count;
      top_count += s.top_count = std::clamp(params.top_logprobs.value_or(0), 0, vocabulary);
    }
    if (draw.target) return;
    if (!sampling::IsGreedy(params)) s.logit_scale = sampling::LogitScale(params.temperature);
    s.seed = params.seed;
    s.position = draw.position;
    s.min_p = std::min(params.min_p, 1.0F);
    s.top_k = params.top_k < vocabulary ? std::max(params.top_k, 0) : 0;
    s.top_p = params.top_p;
    s.repetition = params.repetition_penalty;
    s.frequency = params.frequency_penalty;
    s.presence = params.presence_penalty;
    s.first_bias = static_cast<int>(biases.size());
    s.bias_count = static_cast<int>(params.logit_bias.size());
    biases.insert(biases.end(), params.logit_bias.begin(), params.logit_bias.end());
    std::ranges::stable_sort(std::span(biases).subspan(s.first_bias), {}, &LogitBias::token);
    s.first_seen = static_cast<int>(seen.size());
    s.seen_count = static_cast<int>(draw.seen.size());
    seen.insert(seen.end(), draw.seen.begin(), draw.seen.end());
    if (draw.allowed == nullptr) return;
    s.first_mask_word = static_cast<int>(masks.size());
    masks.insert(masks.end(), draw.allowed->words.begin(), draw.allowed->words.end());
  }
};

// Rounds up to a power of two, so that a list that grows with its sequence seldom needs a new CUDA graph.
int64_t PaddedCount(size_t count) { return static_cast<int64_t>(std::bit_ceil(count)); }

}  // namespace

Sampler::Plan Sampler::Prepare(std::span<const Draw> draws, int vocabulary, int spare_seen) {
  if (vocabulary > kMaxVocabulary)
    queue_.Fail(Invalid("the GPU samples from at most {} tokens, not {}", kMaxVocabulary, vocabulary));
  Request request;
  for (const Draw& draw : draws) request.Add(draw, vocabulary);

  Packing inputs;
  const auto settings = inputs.Add<DrawSettings>(std::ssize(draws));
  const auto biases = inputs.Add<LogitBias>(PaddedCount(request.biases.size()));
  const auto seen = inputs.Add<SeenToken>(PaddedCount(request.seen.size() + spare_seen));
  const auto masks = inputs.Add<uint32_t>(PaddedCount(request.masks.size()));
  std::byte* const input = Upload(queue_, settings_, inputs.bytes(), [&](std::byte* out) {
    std::ranges::copy(request.settings, settings.In(out));
    std::ranges::copy(request.biases, biases.In(out));
    std::ranges::copy(request.seen, seen.In(out));
    std::ranges::copy(request.masks, masks.In(out));
  });
  return {.settings = std::move(request.settings),
          .top_count = request.top_count,
          .adjusts = !request.biases.empty() || !request.seen.empty() || !request.masks.empty() || spare_seen > 0,
          .settings_on_gpu = settings.In(input),
          .biases = biases.In(input),
          .seen = seen.In(input),
          .masks = masks.In(input)};
}

void Sampler::Launch(const Plan& plan, const Rows& logits, DrawResult* results, TokenLogprob* top) {
  const int rows = logits.count;
  const int parts = CeilDiv(logits.width, kPartTokens);
  Packing working;
  const auto states = working.Add<DrawState>(rows);
  const auto masses = working.Add<unsigned long long>(int64_t{rows} * parts);
  std::byte* const work = states_.ReserveScratch(working.bytes());
  constexpr int kStateFloats = sizeof(DrawState) / sizeof(float);
  Map(queue_, MapArgs::Kind::kZero, {}, {reinterpret_cast<float*>(states.In(work)), rows, kStateFloats, kStateFloats});

  Rows adjusted = logits;
  if (plan.adjusts) {
    adjusted = {adjusted_.ReserveScratch<float>(int64_t{rows} * logits.width), rows, logits.width, logits.width};
    Map(queue_, MapArgs::Kind::kCopy, logits, adjusted);
  }

  SampleArgs args{ViewOf(logits), ViewOf(adjusted), plan.settings_on_gpu, plan.biases, plan.seen,
                  plan.masks,     states.In(work),  masses.In(work),      results,     top,
                  logits.width};
  const Grid by_part{parts, rows, 1, kSampleThreads};
  const auto any_drawn = [&](const auto& condition) {
    return std::ranges::any_of(plan.settings, [&](const DrawSettings& s) { return s.logit_scale > 0 && condition(s); });
  };
  const auto radix_select = [&](int by_mass) {
    args.by_mass = by_mass;
    for (args.digit = 0; args.digit < kDigits; ++args.digit)
      queue_.Launch(kRadixSelectKernel, by_part, args, Access::Everything());
  };
  if (plan.adjusts) queue_.Launch(kAdjustKernel, {rows, 1, 1, kSampleThreads}, args, Access::Everything());
  queue_.Launch(kArgmaxKernel, by_part, args, Access::Everything());
  if (any_drawn([](const DrawSettings& s) { return s.top_k > 0; })) radix_select(0);
  if (any_drawn([](const DrawSettings& s) { return s.top_p < 1; })) radix_select(1);
  if (any_drawn([](const DrawSettings&) { return true; }))
    queue_.Launch(kDrawKernel, by_part, args, Access::Everything());
  if (std::ranges::any_of(plan.settings, [](const DrawSettings& s) { return s.top_count >= 0; })) {
    queue_.Launch(kLogprobsKernel, {rows, 1, 1, std::min(parts * kWarp, kLogprobsThreads)}, args, Access::Everything());
  }
}

StatusOr<ScoredToken> Sampler::Report(const DrawResult& result, std::span<const TokenLogprob> top) {
  if (result.finite == 0) return NonFiniteLogits();
  return ScoredToken{result.token, result.logprob, {top.begin(), top.end()}};
}

StatusOr<std::vector<StatusOr<ScoredToken>>> Sampler::Sample(const Rows& logits, std::span<const Draw> draws) {
  const SamplingParams plain{.temperature = 0};
  std::vector<Status> checks;
  std::vector<Draw> valid;
  for (const Draw& draw : draws)
    valid.push_back(checks.emplace_back(CheckDraw(draw, logits.width)).ok() ? draw : Draw{&plain});
  const Plan plan = Prepare(valid, logits.width);

  Packing outputs;
  const auto results = outputs.Add<DrawResult>(logits.count);
  const auto top = outputs.Add<TokenLogprob>(plan.top_count);
  std::byte* const output = queue_.PinnedScratch(outputs.bytes());
  Launch(plan, logits, results.In(output), top.In(output));
  RETURN_IF_ERROR(queue_.Finish());

  std::vector<StatusOr<ScoredToken>> drawn;
  for (int row = 0; row < logits.count; ++row) {
    const DrawSettings& settings = plan.settings[row];
    const std::span own_top(top.In(output) + settings.first_top, std::max(settings.top_count, 0));
    drawn.push_back(checks[row].ok() ? Report(results.In(output)[row], own_top) : checks[row]);
  }
  return drawn;
}

}  // namespace caravan::kernels::cuda
