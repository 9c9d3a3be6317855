#include "coordinator/schedule/pacing.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "coordinator/schedule/draft/draft.h"

namespace caravan {
namespace {

// Chunks are whole tiles of the matrix kernels.
constexpr int kChunkMultiple = 32;

// Of the gap between tokens. The rest is for the links, and for errors of prediction.
constexpr double kPlannedShare = 0.8;

// Where the streams alone take all the time, a chunk may still add this share to it, or no prompt would be read.
constexpr double kLeastChunkShare = 0.25;

// Drafts have to promise this much more than plain decoding.
constexpr double kLeastGain = 1.05;

}  // namespace

// Chunks of c tokens carry p tokens through s stages in p / c + s - 1 turns. Small chunks fill the pipeline sooner, and
// large ones read the weights less often.
int FastestChunk(const StepTimes& times, const SchedulerLimits& limits, int64_t tokens, int position) {
  if (limits.stages == 1) return limits.step_tokens;
  const auto time = [&](int chunk) {
    return (static_cast<double>(tokens) / chunk + limits.stages - 1) *
           times.Predict(StepLoad::OfSegment(position, chunk, 0));
  };
  int chunk = kChunkMultiple;
  while (chunk < limits.step_tokens && time(chunk + kChunkMultiple) < time(chunk)) chunk += kChunkMultiple;
  return std::min(chunk, limits.step_tokens);
}

// With a step on each stage, a token comes back after as many turns of the slowest.
int TolerableChunk(const StepTimes& times, const SchedulerLimits& limits, const StepLoad& streams, int position,
                   int most) {
  if (!times.measured()) return most;
  const double turn = kPlannedShare * std::chrono::duration<double>(limits.max_token_gap).count() / limits.stages;
  const double allowed = std::max(turn, (1 + kLeastChunkShare) * times.Recall(streams));
  // Beyond the sizes that have been measured, time is taken to grow in proportion, which is the worst case.
  const int measured = std::max(times.most_tokens() - static_cast<int>(streams.tokens), 0) + 1;
  const auto time = [&](int chunk) {
    const StepLoad load = streams + StepLoad::OfSegment(position, std::min(chunk, measured), 0);
    return times.Recall(load) * (streams.tokens + chunk) / load.tokens;
  };
  int chunk = most;
  while (chunk > 1 && time(chunk) > allowed) {
    chunk = chunk > 2 * kChunkMultiple ? (chunk - 1) / kChunkMultiple * kChunkMultiple : chunk - 1;
  }
  return chunk;
}

int BestWindow(const StepTimes& times, const StreamOutlook& stream) {
  const auto step_time = [&](int window) {
    StepLoad load = StepLoad::OfSegment(stream.position, window, window);
    load.copies = stream.recurrent && window > 1 ? 1 : 0;
    const StepLoad one = StepLoad::OfSegment(stream.position, 1, 1);
    const double others = stream.company - 1;
    return times.Recall(load + StepLoad{others, others, others * one.context, others * one.attended});
  };
  // All the streams of a step wait for each one's drafts.
  const double plain = step_time(1);
  const auto extra = [&](int window) { return stream.company * (step_time(window) - plain); };

  const auto speed = [&](int window) {
    // With lanes to spare, windows follow each other until a draft is wrong, and then the pipeline fills again.
    const auto drafts = stream.lanes > 1 ? stream.survival : stream.survival.first(window - 1);
    double turns = stream.lanes;
    for (size_t next = window; next <= drafts.size(); next += window) turns += drafts[next - 1];
    double time = turns * (plain + extra(window));
    // A recurrent state goes back to the start of a window, so the drafts that were right are computed again.
    if (stream.recurrent && window > 1) time += (1 - drafts.back()) * stream.lanes * extra(1 + window / 2);
    return std::reduce(drafts.begin(), drafts.end(), 1.0) / time;
  };
  int best = 1;
  double to_beat = kLeastGain * speed(1);
  const int most = std::min(kMostWindow, 1 + static_cast<int>(stream.survival.size()));
  for (int window = 2; window <= most; window += window < 8 ? 1 : 4) {
    if (const double rate = speed(window); rate > to_beat) {
      best = window;
      to_beat = rate;
    }
  }
  return best;
}

}  // namespace caravan
