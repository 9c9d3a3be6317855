// All that the scheduler keeps about one request.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "coordinator/schedule/cache/disk_trail.h"
#include "coordinator/schedule/cache/prefix_cache.h"
#include "coordinator/schedule/draft/model_drafter.h"
#include "coordinator/schedule/draft/text_drafter.h"
#include "coordinator/schedule/sequence.h"
#include "coordinator/schedule/suspicion.h"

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

  // What the stages after a lost one still have of it.
  struct Remnant {
    std::vector<PageId> pages;
    std::vector<TokenOrigin> origins;  // of its tokens in them
    int begin = 0;                     // the position from which its lease has these very pages again
  };

  RequestId owner() const { return shares ? kEveryone : sequence.id(); }
  bool loading() const { return disk.state() == DiskTrail::State::kLoading; }

  // The most tokens that its next segment can have without passing its hold, or a place where its state is to be kept.
  int UntilStop() const {
    int stop = hold;
    for (const std::set<int>* places : {&snapshots, &saves}) {
      const auto next = places->upper_bound(sequence.scheduled());
      if (next != places->end()) stop = std::min(stop, *next);
    }
    return std::max(stop - sequence.scheduled(), 0);
  }

  // The same, in a step that is no trial.
  int Headroom() const { return std::min(UntilStop(), suspicion.Headroom(sequence.scheduled())); }

  // Whether it has caught up, and now goes on by a window for each pass through the stages.
  bool streaming() const {
    return !loading() && sequence.scheduled() >= sequence.prompt_size() && sequence.ready() <= kMostWindow;
  }

  Sequence sequence;
  bool shares = false;  // takes from the prompt cache and adds to it; otherwise only the job itself finds its pages
  bool speculates = false;
  DiskTrail disk;
  Leader leader;
  Suspicion suspicion;
  Remnant remnant;

  // While it runs.
  Lease lease;
  int start = 0;                   // the position from which it computes
  std::deque<Fallback> fallbacks;  // the first is not beyond the known tokens
  std::set<int> snapshots;         // the positions after which its state is to be kept in memory,
  std::set<int> saves;             // and on disk
  int checkpoint = 0;              // the position of its latest, or else `start`
  int confirmed = 0;               // the end of its last segment that has a result
  int hold = INT_MAX;              // the position at which it waits for a planned change
  bool looping = false;            // so that its state may be ahead of its tokens
  uint64_t last_step = 0;

  TextDrafter text_drafter;
  ModelDrafter model_drafter;
  bool model_drafted = false;  // its latest guesses
};

// The scheduler's own job, which shows that the workers can compute something other than a suspect's tokens.
inline constexpr RequestId kControl = 0;

// Ids rise, so these are in order of age.
using Jobs = std::map<RequestId, Job>;

}  // namespace caravan
