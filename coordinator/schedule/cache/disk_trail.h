// One sequence's dealings with the workers' disks: what it asks them for, loads and saves.
//
// Disks hold full pages, and states at the ends of pages. The scheduler keeps no list of them. It asks, and whatever
// any worker lacks is a miss.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/schedule/cache/prefix_cache.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/text.h"
#include "proto/step.h"

namespace caravan {

// Appends the keys of the full pages of `tokens` that `keys` lacks.
void ExtendPageKeys(std::span<const TokenId> tokens, std::vector<CacheKey>& keys);

// Pages are counted from the start of the sequence here. Each `text` is a start of its tokens.
class DiskTrail {
 public:
  enum class State { kUnasked, kToAsk, kAsking, kAnswered, kLoading };

  // `keys` are those of the first pages, as far as they are known.
  DiskTrail(const SchedulerLimits& limits, std::vector<CacheKey> keys)
      : recurrent_(limits.recurrent), rounding_(limits.rounding), keys_(std::move(keys)) {}

  void Adopt(const SchedulerLimits& limits) { rounding_ = limits.rounding; }

  State state() const { return state_; }

  // Once answered: how many pages the sequence would have after loading.
  int pages_found() const { return end_; }

  void Ask(int first_page);
  void Load(int first_page);

  // Forgets the answer, so that the sequence asks again unless loads keep failing.
  void Reset();

  // Its orders were in flight at a fault. After too many of those without a token computed, it does without the disk.
  void Strike() { ++faults_; }
  void Pass() { faults_ = 0; }

  // Appends what there is to ask or the next few loads, if anything.
  void AddOrders(const Text& wanted, const Lease& lease, std::vector<CacheOrder>& orders);

  struct Loaded {
    int pages = 0;
    bool failed = false;
  };

  // Takes in which of one call's orders missed. Results come in the order of the calls.
  Loaded Absorb(const std::vector<bool>& missed);

  // The lease has `text`. These save its full pages from `first_page` on, and its state.
  void SavePages(CacheOrder::Action action, const Text& text, int first_page, const Lease& lease,
                 std::vector<CacheOrder>& orders);
  void SaveState(CacheOrder::Action action, const Text& text, const Lease& lease, std::vector<CacheOrder>& orders);

  // Counts a use of the pages, the first one last, so that a disk drops a text from its end.
  void Touch(const Text& text, std::vector<CacheOrder>& orders);

 private:
  // Orders that name the full pages of `text` from `first_page` on.
  std::vector<CacheOrder> PageOrders(CacheOrder::Action action, const Text& text, int first_page);

  bool recurrent_;
  uint64_t rounding_;
  std::vector<CacheKey> keys_;  // of the first pages
  State state_ = State::kUnasked;
  int first_ = 0;  // the first page of which no result has told
  int next_ = 0;   // the first page that no order has loaded
  int end_ = 0;
  int failures_ = 0;
  int faults_ = 0;
};

}  // namespace caravan
