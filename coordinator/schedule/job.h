// All that the scheduler keeps about one request.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>

#include "coordinator/schedule/disk_trail.h"
#include "coordinator/schedule/model_drafter.h"
#include "coordinator/schedule/prefix_cache.h"
#include "coordinator/schedule/sequence.h"
#include "coordinator/schedule/text_drafter.h"

namespace caravan {

struct Job {
  // The recurrent state before a segment that has guesses.
  struct Fallback {
    int position = 0;
    int slot = 0;
  };

  // A running job that is about to compute this one's tokens up to `position`.
  struct Leader {
    RequestId id = 0;
    int position = 0;
  };

  bool loading() const { return disk.phase() == DiskTrail::Phase::kLoading; }

  // Whether it has caught up, and now goes on by a window for each pass through the stages.
  bool streaming() const {
    return !loading() && sequence.scheduled() >= sequence.prompt_size() && sequence.ready() <= kMostWindow;
  }

  Sequence sequence;
  bool shares = false;  // takes from the prompt cache and adds to it
  bool speculates = false;
  DiskTrail disk;
  Leader leader;

  // While it runs.
  Lease lease;
  int start = 0;                   // the position from which it computes
  std::deque<Fallback> fallbacks;  // the first is not beyond the known tokens
  std::set<int> snapshots;         // the positions after which its state is to be kept in memory,
  std::set<int> saves;             // and on disk
  uint64_t last_step = 0;

  TextDrafter text_drafter;
  ModelDrafter model_drafter;
  bool model_drafted = false;  // its latest guesses
};

// Ids rise, so these are in order of age.
using Jobs = std::map<RequestId, Job>;

}  // namespace caravan
