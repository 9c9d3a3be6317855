// Makes the orders that look up, load and save one sequence's pages in the workers' disk caches.
//
// The disks hold full pages, and recurrent states at page boundaries. The scheduler keeps no index of them: it sends a
// lookup through the pipeline, and an entry that any worker lacks is a miss.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "coordinator/schedule/cache/prefix_cache.h"
#include "coordinator/schedule/cache/prefix_identity.h"
#include "coordinator/schedule/limits.h"
#include "proto/step.h"

namespace caravan::schedule {

// Pages are given by their index in the sequence here, and every `prefix` is a prefix of that sequence.
class DiskCacheClient {
 public:
  enum class State {
    kNotLookedUp,
    kLookupQueued,
    kLookupInFlight,
    kLookedUp,  // also after a finished load, and once the sequence has given up on the disk
    kLoading,
  };

  struct LoadResult {
    int num_pages = 0;  // newly loaded
    bool failed = false;
  };

  // `keys` are those that have been hashed in advance, if any.
  DiskCacheClient(const SchedulerLimits& limits, PageKeys keys)
      : recurrent_(limits.recurrent), stamp_seed_(limits.rounding), keys_(std::move(keys)) {}

  // Follows a change of plan, whose workers may round differently.
  void Reconfigure(const SchedulerLimits& limits) { stamp_seed_ = limits.rounding; }

  State state() const { return state_; }

  // After a lookup, this is how many leading pages the sequence would have if it loaded all that was found.
  int num_pages_found() const { return end_page_; }

  // The pages before `first_page` are already in memory.
  void StartLookup(int first_page);
  void StartLoad(int first_page);

  // Forgets the lookup's result, so that the sequence looks again, unless its loads or its steps keep failing.
  void Reset();

  // A sequence gives up on the disk after too many faults with its orders in flight and no token computed between.
  void OnFault() { ++num_faults_; }
  void OnProgress() { num_faults_ = 0; }

  // NextReads returns the orders for the queued lookup, or for the next few pages to load into `allocation`.
  bool has_reads() const {
    return state_ == State::kLookupQueued || (state_ == State::kLoading && next_page_ < end_page_);
  }
  std::vector<proto::CacheOrder> NextReads(const TokenSpan& prefix, const CacheAllocation& allocation);

  // Takes the result of one call of NextReads: whether each of its orders missed. Results come in the order of the
  // calls.
  LoadResult OnReadResult(const std::vector<bool>& missed);

  // `allocation` holds `prefix`. These return the orders to save its full pages from `first_page` on, and its state.
  std::vector<proto::CacheOrder> SavePages(proto::CacheOrder::Action action, const TokenSpan& prefix, int first_page,
                                           const CacheAllocation& allocation);
  proto::CacheOrder SaveState(proto::CacheOrder::Action action, const TokenSpan& prefix,
                              const CacheAllocation& allocation);

  // Returns orders that mark the pages as recently used, the first page last, so that a disk evicts a prefix from its
  // end.
  std::vector<proto::CacheOrder> TouchPages(const TokenSpan& prefix);

 private:
  // Returns an order, with its key and stamp, for each full page of `prefix` from `first_page` on.
  std::vector<proto::CacheOrder> PageOrders(proto::CacheOrder::Action action, const TokenSpan& prefix, int first_page);

  bool recurrent_;
  uint64_t stamp_seed_;
  PageKeys keys_;
  State state_ = State::kNotLookedUp;
  int first_page_ = 0;  // the first page whose lookup or load has no result yet
  int next_page_ = 0;   // the first page whose load has not been ordered
  int end_page_ = 0;    // one past the last page that was found
  int num_failed_loads_ = 0;
  int num_faults_ = 0;
};

}  // namespace caravan::schedule
