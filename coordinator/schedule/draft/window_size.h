// Chooses how many drafts to verify at once. A window is a decoding sequence's tokens in one step: one token, and the
// drafts that follow it.
#pragma once

#include <span>

#include "coordinator/schedule/batch/step_time_model.h"

namespace caravan::schedule {

inline constexpr int kMaxWindowSize = 32;

// What a window's cost and gain depend on, besides its own drafts.
struct DecodeConditions {
  int num_decodes = 1;          // in the step, including this one
  int max_steps_in_flight = 1;  // for this sequence; above 1 if stages would otherwise be idle
  bool recurrent = false;
};

// Returns the size of the window at `position` that gives the most accepted tokens a second; 1 means no drafts.
// `survival` is TokenDraft::survival for the drafts after the window's first token, given that this token is right.
int BestWindowSize(const StepTimeModel& step_times, const DecodeConditions& conditions, int position,
                   std::span<const double> survival);

}  // namespace caravan::schedule
