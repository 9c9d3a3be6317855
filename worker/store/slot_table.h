// The expert cache's eviction policy: which expert is in which slot of a pool, and which is evicted next. It does no
// I/O.
//
// The policy is LFU with exponential decay. An expert's score is the sum of its uses, each decaying with age, and is
// kept while the expert is out of the cache. The lowest score is evicted. LRU would never hit once a token needs more
// experts than there are slots, and would let one prompt flush them all.
#pragma once

#include <limits>
#include <set>
#include <utility>
#include <vector>

namespace caravan::worker {

class SlotTable {
 public:
  SlotTable(int experts, int slots);

  bool Holds(int expert) const { return entries_[expert].slot >= 0; }
  int SlotOf(int expert) const { return entries_[expert].slot; }

  // Returns whether a slot is free or evictable, so that an uncached expert can be leased.
  bool HasRoom() const { return !free_slots_.empty() || !idle_.empty(); }

  // Gives the expert a slot unless it has one, and pins it there until Release or Discard. The use adds `weight` to its
  // score, which halves each time that `time` rises by 1.
  void Lease(int expert, double weight, double time);
  void Release(int expert);
  void Discard(int expert);  // frees its slot, for example after a failed read

 private:
  struct Entry {
    int slot = -1;
    // The base-2 logarithm of the score, scaled back to time 0. All scores decay at the same rate, so these never need
    // updating.
    double log_score = -std::numeric_limits<double>::infinity();
  };

  std::vector<Entry> entries_;
  std::vector<int> free_slots_;
  std::set<std::pair<double, int>> idle_;  // the score and number of each cached expert that is not leased
};

}  // namespace caravan::worker
