#include "coordinator/schedule/draft/window_size.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace caravan::schedule {
namespace {

// Drafts are used only if they are expected to beat plain decoding by this factor.
constexpr double kMinSpeedup = 1.05;

}  // namespace

int BestWindowSize(const StepTimeModel& step_times, const DecodeConditions& conditions, int position,
                   std::span<const double> survival) {
  const auto step_time = [&](int window) {
    StepFeatures own = StepFeatures::OfSegment(position, window, window);
    own.state_copies = conditions.recurrent && window > 1 ? 1 : 0;
    const StepFeatures one = StepFeatures::OfSegment(position, 1, 1);
    const double others = conditions.num_decodes - 1;
    return step_times.PredictCorrected(
        own + StepFeatures{others, others, others * one.context_tokens, others * one.attention_pairs});
  };
  const double plain_time = step_time(1);
  // Every decode in the step waits for this sequence's drafts, so their time counts once for each.
  const auto draft_time = [&](int window) { return conditions.num_decodes * (step_time(window) - plain_time); };

  const int depth = conditions.max_steps_in_flight;
  const auto tokens_per_second = [&](int window) {
    // With idle stages, windows follow each other until a draft is rejected, and then the pipeline must fill again.
    const std::span<const double> drafts = depth > 1 ? survival : survival.first(window - 1);
    double num_steps = depth;
    for (size_t next = window; next <= drafts.size(); next += window) num_steps += drafts[next - 1];
    double time = num_steps * (plain_time + draft_time(window));
    // A rejection rolls a recurrent state back to the start of its window, so the accepted drafts are computed again.
    if (conditions.recurrent && window > 1) time += (1 - drafts.back()) * depth * draft_time(1 + window / 2);
    return std::reduce(drafts.begin(), drafts.end(), 1.0) / time;
  };
  int best = 1;
  double rate_to_beat = kMinSpeedup * tokens_per_second(1);
  const int max_window = std::min(kMaxWindowSize, 1 + static_cast<int>(survival.size()));
  for (int window = 2; window <= max_window; window += window < 8 ? 1 : 4) {
    if (const double rate = tokens_per_second(window); rate > rate_to_beat) {
      best = window;
      rate_to_beat = rate;
    }
  }
  return best;
}

}  // namespace caravan::schedule
