// How large to make chunks and draft windows, given how long steps take.
#pragma once

#include <cstdint>
#include <span>

#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/step_times.h"

namespace caravan {

// The chunk that reads `tokens` in all soonest, at positions around `position`.
int FastestChunk(const StepTimes& times, const SchedulerLimits& limits, int64_t tokens, int position);

// The largest chunk at `position`, from 1 to `most`, that a step can take beside `streams` while no stream waits
// longer than the limit for its next token.
int TolerableChunk(const StepTimes& times, const SchedulerLimits& limits, const StepLoad& streams, int position,
                   int most);

// A stream that is about to get a segment.
struct StreamOutlook {
  std::span<const double> survival;  // of the drafts that could follow the segment's first token, if that is right
  int position = 0;
  int company = 1;  // streams in the step, itself included
  int lanes = 1;    // steps that it can have in flight, because stages would otherwise be idle
  bool recurrent = false;
};

// How many tokens the segment should have for the most right ones in a second. 1 is no drafts.
int BestWindow(const StepTimes& times, const StreamOutlook& stream);

}  // namespace caravan
