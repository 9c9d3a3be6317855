// Owns every request's pages and recurrent state, as vLLM's KV cache manager does. It finds each sequence's cached
// prefix in memory or on disk, allocates pages as the sequence grows, publishes what it computes, and rolls back
// rejected drafts. It only reads sequences: where one must skip ahead or rewind, the scheduler is told the position.
#pragma once

#include <climits>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/disk_cache_client.h"
#include "coordinator/schedule/cache/prefix_cache.h"
#include "coordinator/schedule/cache/prefix_identity.h"
#include "coordinator/schedule/cache/write_set.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/sequence.h"
#include "proto/step.h"

namespace caravan::schedule {

// A sequence is running from Admit until Free, and waiting otherwise.
class PageManager {
 public:
  struct Admission {
    enum Outcome {
      kAdmitted,
      kDeferred,  // it waits for a disk lookup, or for a running sequence to compute their common prefix
      kNoPages,
    };

    Outcome outcome = kAdmitted;
    std::vector<TokenOrigin> cached;  // one for each token of the cached prefix, which the sequence must now skip
  };

  explicit PageManager(const SchedulerLimits& limits);

  void AddRequest(coordinator::RequestId id, PageKeys keys);
  void RemoveRequest(coordinator::RequestId id);  // It must not be running.

  // ---- Allocation.

  // Tries to give a waiting sequence a slot, and pages for its known tokens. Fewer than the limit must be `running`.
  Admission Admit(const Sequence& sequence, const Sequences& running);

  // Allocates pages for the sequence's known tokens. Returns false if they run out first.
  bool Grow(const Sequence& sequence) { return Grow(entries_.at(sequence.id()), sequence.length()); }

  // Frees the pages and slot of a sequence without drafts in flight. What it has computed stays cached.
  void Free(const Sequence& sequence);

  // Returns how many tokens the sequence found in memory or on disk when it was last admitted.
  int num_cached_tokens(coordinator::RequestId id) const { return entries_.at(id).running.num_cached_tokens; }

  // ---- Scheduling a step.

  // A segment must end wherever the recurrent state is to be kept, or where a drain stops the sequence. Returns the
  // distance to the next such position, or 0 while the sequence is loading from disk.
  int MaxSegmentSize(const Sequence& sequence) const;

  // Returns how many drafts, up to `max_drafts`, there is memory for after the sequence's pending tokens.
  int DraftCapacity(const Sequence& sequence, int max_drafts, int num_running) const;
  void AllocateForDrafts(const Sequence& sequence, int num_drafts);

  // Allocates pages for a decode loop of up to `max_tokens` after the sequence's one pending token, and returns
  // Segment::loop. EndLoop frees the pages that the loop did not use.
  int AllocateForLoop(const Sequence& sequence, int max_tokens);
  void EndLoop(const Sequence& sequence);

  // Fills in the slot and pages of the segment that the sequence has just scheduled.
  void FillPageTable(const Sequence& sequence, proto::Segment& segment) const;

  // Returns Step::depth for that segment: how many stages must compute it, or 0 for all of them.
  int ReplayDepth(const Sequence& sequence, const proto::Segment& segment) const;

  // Returns the copies and saves that must run before the step's segments.
  std::vector<proto::CacheOrder> TakeOrders() { return cache_.TakeOrders(); }

  // Publishes a sequence's new segment, and takes any snapshot that is due after it. Call it after the step's
  // TakeOrders, so that the resulting orders go into the next step.
  void OnScheduled(const Sequence& sequence);

  // Returns the sequence's next disk lookups or loads, if it has any.
  std::vector<proto::CacheOrder> NextDiskReads(const Sequence& sequence);

  // ---- Results.

  // Discards the drafts in flight from `position` on. Returns where the sequence must rewind to, which for a recurrent
  // model can be earlier.
  int RollBack(const Sequence& sequence, int position);

  // Follows a result, and any rollback. The sequence's tokens up to `num_computed` are done on every stage.
  void OnResult(const Sequence& sequence, int num_computed);

  // Takes the result of one call of NextDiskReads. The sequence must then skip the loaded pages, followed by OnLoaded.
  // If the load failed, it must be freed and admitted again.
  DiskCacheClient::LoadResult OnDiskResult(coordinator::RequestId id, const std::vector<bool>& missed);
  void OnLoaded(const Sequence& sequence);

  // ---- Draining.

  // Makes the sequence stop at the next position where all of it can be saved to disk.
  void StartDrain(const Sequence& sequence) { StartDrain(sequence, entries_.at(sequence.id()).running); }
  void CancelDrain();

  // Saves a sequence that has stopped and has no step in flight. The next step waits for the disks.
  void Flush(const Sequence& sequence);

  // ---- Faults and new plans. No sequence may be running during these calls.

  // The steps in flight, which made these writes, are lost.
  void OnStepsLost(WriteSet writes);

  // The request's disk reads were in flight at a fault.
  void OnDiskFault(coordinator::RequestId id) { entries_.at(id).disk.OnFault(); }

  // The pages and slots of `stage` are lost.
  void OnStageLost(int stage, const Sequences& waiting);

  // Every stage is replaced by those of a new plan, with empty caches.
  void Reconfigure(const SchedulerLimits& limits, const Sequences& waiting);

  const PrefixCache& cache() const { return cache_; }

  // Aborts unless every page and slot is accounted for.
  void CheckInvariants(const Sequences& running, const Sequences& waiting) const;

 private:
  // A copy of the recurrent state from before a segment with drafts, to restore if one is rejected.
  struct RollbackState {
    int position = 0;
    int slot = 0;
  };

  // What a sequence has only while it runs.
  struct Running {
    CacheAllocation allocation;
    int num_cached_tokens = 0;
    int num_computed_tokens = 0;                 // the end of its last segment that has a result
    std::vector<RollbackState> rollback_states;  // oldest first; the first is never past the verified tokens
    std::set<int> snapshot_positions;            // where to keep the recurrent state in memory
    std::set<int> save_positions;                // where to save the recurrent state to disk
    int checkpoint_position = 0;                 // of the latest checkpoint, or else the end of the cached prefix
    int drain_position = INT_MAX;                // where a drain stops it
    bool looping = false;                        // during a decode loop, the state may be ahead of the known tokens
  };

  // A running sequence that is about to compute a waiting one's prefix, up to `position`.
  struct PrefixProducer {
    coordinator::RequestId id = 0;
    int position = 0;
  };

  // A sequence's pages that are still intact on the stages after a lost one.
  struct SurvivingPages {
    std::vector<PageId> pages;
    std::vector<TokenOrigin> origins;  // of the tokens in those pages
    int reused_from = 0;               // from this position on, its new allocation has the same pages again
  };

  struct Entry {
    DiskCacheClient disk;
    std::optional<PrefixProducer> producer;
    SurvivingPages surviving;
    Running running;

    bool loading() const { return disk.state() == DiskCacheClient::State::kLoading; }
  };

  bool UsesDisk(const Sequence& sequence) const { return limits_.disk_cache && sequence.cache_scope().is_shared(); }

  static bool IsDeferred(const Entry& entry, const Sequences& running);
  static std::optional<PrefixProducer> FindProducer(const Sequence& sequence, int num_cached, const Sequences& running);
  int WatermarkPages(const Sequences& running) const;
  void ChooseSnapshotPositions(const Sequence& sequence, int num_matching, Running& running) const;
  bool Grow(Entry& entry, int num_tokens);
  void Publish(const Sequence& sequence, Entry& entry);
  void CheckpointIfDue(const Sequence& sequence, Running& running);
  void SavePages(proto::CacheOrder::Action action, const TokenSpan& prefix, int first_page, Entry& entry);
  void SaveState(proto::CacheOrder::Action action, const TokenSpan& prefix, Entry& entry);
  void StartDrain(const Sequence& sequence, Running& running) const;

  SchedulerLimits limits_;
  PrefixCache cache_;
  std::unordered_map<coordinator::RequestId, Entry> entries_;
  int replay_depth_ = 0;             // the stages after this many still hold the surviving pages
  bool admitted_since_loss_ = true;  // whether any sequence has been admitted since the last OnStageLost
};

}  // namespace caravan::schedule
