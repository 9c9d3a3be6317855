// The scheduler's configuration, and the counters that it reports.
#pragma once

#include <chrono>
#include <cstdint>

namespace caravan::schedule {

struct SchedulerLimits {
  int vocabulary = 0;
  int context = 0;
  int pages = 0;        // at least enough for one sequence of `context` tokens
  int slots = 1;        // how many sequences may run at once
  int max_waiting = 0;  // how many more requests may wait
  int stages = 1;
  int step_tokens = 0;     // a step's token budget; at least `slots`
  bool recurrent = false;  // whether the model has layers that keep a recurrent state in a slot
  int spare_slots = 0;     // slots beyond `slots`, for snapshots and for rolling back drafts
  bool prefix_cache = false;
  bool disk_cache = false;  // whether every worker has one
  bool speculation = false;
  bool draft_model = false;                       // whether the driver carries out Commands::drafts
  std::chrono::milliseconds max_token_gap{2000};  // the inter-token latency that prefill chunks must not exceed
  bool gpu_loop = false;         // whether one worker holds the whole model, and the driver carries out Commands::stops
  uint64_t rounding = 0;         // RoundingOf() the plan's workers
  int checkpoint_tokens = 1024;  // how often a recurrent state is checkpointed against faults; a multiple of a page
};

struct SchedulerCounters {
  // Totals since the start.
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;    // of the requests that have had their first update
  int64_t cached_tokens = 0;    // the part of `prompt_tokens` that came from a cache
  int64_t computed_tokens = 0;  // prompt tokens that were prefilled; grows with each chunk
  int64_t loaded_tokens = 0;    // tokens whose KV cache was read from disk
  int64_t drafted_tokens = 0;   // drafts that were scheduled
  int64_t accepted_tokens = 0;  // drafts that were accepted

  // Current values.
  int cached_pages = 0;  // pages that only the prefix cache holds; they also count as free
  int snapshots = 0;     // recurrent states that the prefix cache holds
};

}  // namespace caravan::schedule
