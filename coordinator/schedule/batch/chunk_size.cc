#include "coordinator/schedule/batch/chunk_size.h"

#include <algorithm>
#include <chrono>

namespace caravan::schedule {
namespace {

// Chunks are whole tiles of the matrix kernels.
constexpr int kChunkMultiple = 32;

// Compute may take this share of the inter-token latency. The rest is left for the network and for prediction errors.
constexpr double kComputeShare = 0.8;

// If the decodes alone use up the latency, a chunk may still add this share to their time, or prefill would starve.
constexpr double kMinPrefillShare = 0.25;

}  // namespace

// Chunks of c tokens carry p tokens through s stages in p / c + s - 1 stage times. Small chunks fill the pipeline
// sooner, and large ones read the weights less often.
int FastestChunkSize(const StepTimeModel& step_times, const SchedulerLimits& limits, int64_t num_tokens, int position) {
  if (limits.stages == 1) return limits.step_tokens;
  const auto total_time = [&](int size) {
    return (static_cast<double>(num_tokens) / size + limits.stages - 1) *
           step_times.Predict(StepFeatures::OfSegment(position, size, 0));
  };
  int size = kChunkMultiple;
  while (size < limits.step_tokens && total_time(size + kChunkMultiple) < total_time(size)) size += kChunkMultiple;
  return std::min(size, limits.step_tokens);
}

// With a step on every stage, the latency of a token is the number of stages times the slowest stage's time.
int MaxChunkSizeBesideDecodes(const StepTimeModel& step_times, const SchedulerLimits& limits,
                              const StepFeatures& decodes, int position, int max_size) {
  if (!step_times.has_observations()) return max_size;
  const double target = kComputeShare * std::chrono::duration<double>(limits.max_token_gap).count() / limits.stages;
  const double max_time = std::max(target, (1 + kMinPrefillShare) * step_times.PredictCorrected(decodes));
  // Beyond the sizes that have been measured, assume the worst case: time grows in proportion to the tokens.
  const int max_measured = std::max(step_times.max_observed_tokens() - static_cast<int>(decodes.tokens), 0) + 1;
  const auto step_time = [&](int size) {
    const StepFeatures step = decodes + StepFeatures::OfSegment(position, std::min(size, max_measured), 0);
    return step_times.PredictCorrected(step) * (decodes.tokens + size) / step.tokens;
  };
  int size = max_size;
  while (size > 1 && step_time(size) > max_time) {
    size = size > 2 * kChunkMultiple ? (size - 1) / kChunkMultiple * kChunkMultiple : size - 1;
  }
  return size;
}

}  // namespace caravan::schedule
