#include "worker/store/slot_table.h"

#include <cmath>

#include "base/status.h"

namespace caravan::worker {

SlotTable::SlotTable(int experts, int slots) : entries_(experts) {
  while (slots > 0) free_slots_.push_back(--slots);
}

void SlotTable::Lease(int expert, double weight, double time) {
  Entry& entry = entries_[expert];
  if (Holds(expert)) {
    CARAVAN_CHECK(idle_.erase({entry.log_score, expert}) == 1);
  } else {
    CARAVAN_CHECK(HasRoom());
    if (free_slots_.empty()) Discard(idle_.extract(idle_.begin()).value().second);
    entry.slot = free_slots_.back();
    free_slots_.pop_back();
  }
  entry.log_score = time + std::log2(std::exp2(entry.log_score - time) + weight);
}

void SlotTable::Release(int expert) { idle_.emplace(entries_[expert].log_score, expert); }

void SlotTable::Discard(int expert) { free_slots_.push_back(std::exchange(entries_[expert].slot, -1)); }

}  // namespace caravan::worker
