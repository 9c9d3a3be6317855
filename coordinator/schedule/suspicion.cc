#include "coordinator/schedule/suspicion.h"

#include <algorithm>
#include <climits>

namespace caravan {
namespace {

constexpr int kSuspectFaults = 2;
constexpr int kGuiltyTrials = 3;

// So few that a trial is over too soon for other causes to keep hitting it.
constexpr int kSliceTokens = 32;

}  // namespace

void Suspicion::Strike(const Stretch& tokens) {
  const auto overlaps = [&](const Place& place) { return place.tokens.Overlaps(tokens); };
  int faults = 0;
  for (const Place& place : places_) faults = std::max(faults, overlaps(place) ? place.faults : 0);
  std::erase_if(places_, overlaps);
  places_.push_back({tokens, faults + 1});
}

void Suspicion::FailTrial(const Stretch& slice, int stage) {
  Strike(slice);
  failed_trials_ = slice.Overlaps(slice_) && stage == stage_ ? failed_trials_ + 1 : 1;
  slice_ = slice;
  stage_ = stage;
}

// A place that was passed in slices may still be fatal in chunks, so only new ground clears it.
void Suspicion::Pass(int end) {
  if (end > slice_.begin) failed_trials_ = 0;
  if (end <= furthest_) return;
  furthest_ = end;
  if (std::ranges::all_of(places_, [&](const Place& place) { return place.tokens.end <= end; })) places_.clear();
}

int Suspicion::Headroom(int position) const {
  int room = INT_MAX;
  for (const auto& [tokens, faults] : places_) {
    if (faults >= kSuspectFaults && position < tokens.end) room = std::min(room, std::max(tokens.begin - position, 0));
  }
  return room;
}

int Suspicion::Slice(int position) const {
  for (const auto& [tokens, faults] : places_) {
    if (faults >= kSuspectFaults && tokens.Overlaps({position, position + 1})) {
      return std::min(tokens.end - position, kSliceTokens);
    }
  }
  return 0;
}

bool Suspicion::guilty() const { return failed_trials_ >= kGuiltyTrials; }

}  // namespace caravan
