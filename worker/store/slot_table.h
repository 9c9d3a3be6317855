// Which expert is in which of a pool's slots, and which gives way to the next. Pure.
//
// An expert's worth is the sum of its uses, each fading with age, and is remembered while it is out of the pool. The
// least worth gives way. Evicting the least recent would never hit once a token needs more experts than there are
// slots, and would let one prompt flush them all.
#pragma once

#include <limits>
#include <set>
#include <utility>
#include <vector>

namespace caravan {

class SlotTable {
 public:
  SlotTable(int experts, int slots);

  bool Holds(int expert) const { return entries_[expert].slot >= 0; }
  int SlotOf(int expert) const { return entries_[expert].slot; }

  // Whether an expert that is not held can be leased.
  bool HasRoom() const { return !free_slots_.empty() || !idle_.empty(); }

  // Gives the expert a slot unless it has one, and keeps it there until Release or Discard. The use counts as `weight`,
  // and half as much once `time` has risen by 1.
  void Lease(int expert, double weight, double time);
  void Release(int expert);
  void Discard(int expert);  // its slot does not hold what it should

 private:
  struct Entry {
    int slot = -1;
    // The base-2 logarithm of its worth at time 0. All worths fade alike, so their order needs no upkeep.
    double rank = -std::numeric_limits<double>::infinity();
  };

  std::vector<Entry> entries_;
  std::vector<int> free_slots_;
  std::set<std::pair<double, int>> idle_;  // the rank and number of each expert that is held and not leased
};

}  // namespace caravan
