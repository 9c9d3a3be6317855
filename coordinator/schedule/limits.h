// What a scheduler is given to work with, and what it tells of its work.
#pragma once

#include <chrono>
#include <cstdint>

namespace caravan {

struct SchedulerLimits {
  int vocabulary = 0;
  int context = 0;
  int pages = 0;        // enough for one sequence of `context` tokens
  int slots = 1;        // sequences that run at once
  int max_waiting = 0;  // requests beyond `slots`
  int stages = 1;
  int step_tokens = 0;     // no fewer than `slots`
  bool recurrent = false;  // the model has layers that keep their state in slots
  int spare_slots = 0;     // that the stages have beyond `slots`, for snapshots and for taking back drafts
  bool prefix_cache = false;
  bool disk_cache = false;  // every worker has one
  bool speculation = false;
  bool draft_model = false;                       // the driver carries out Commands::drafts
  std::chrono::milliseconds max_token_gap{2000};  // for a running stream, while prompts are read
  bool gpu_loop = false;         // one worker holds the whole model, and the driver carries out Commands::stops
  uint64_t rounding = 0;         // RoundingOf() the workers
  int checkpoint_tokens = 1024;  // between the copies of a recurrent state that are kept against a loss; whole pages
};

// Totals since the start, but for the last two.
struct SchedulerCounters {
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;    // of the requests that have had their first update
  int64_t cached_tokens = 0;    // of those, the ones that were not computed
  int64_t computed_tokens = 0;  // of prompts; grows with each chunk
  int64_t loaded_tokens = 0;    // read from disk
  int64_t drafted_tokens = 0;   // guesses that went into steps
  int64_t accepted_tokens = 0;  // of those, the right ones
  int cached_pages = 0;         // that only the prompt cache holds now; they count as free too
  int snapshots = 0;            // held now
};

}  // namespace caravan
