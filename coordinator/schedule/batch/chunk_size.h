// Chooses the size of prefill chunks from the measured step times.
#pragma once

#include <cstdint>

#include "coordinator/schedule/batch/step_time_model.h"
#include "coordinator/schedule/limits.h"

namespace caravan::schedule {

// Returns the chunk size that gets `num_tokens` of prefill, at about `position`, through the pipeline soonest.
int FastestChunkSize(const StepTimeModel& step_times, const SchedulerLimits& limits, int64_t num_tokens, int position);

// Returns the largest chunk at `position`, from 1 to `max_size`, that can share a step with `decodes` while their
// inter-token latency stays within SchedulerLimits::max_token_gap.
int MaxChunkSizeBesideDecodes(const StepTimeModel& step_times, const SchedulerLimits& limits,
                              const StepFeatures& decodes, int position, int max_size);

}  // namespace caravan::schedule
