#pragma once

#include <numeric>
#include <set>
#include <span>
#include <vector>

#include "base/status.h"

namespace caravan::schedule {

// A free list of page or slot numbers. The id that was freed last is allocated first, so that a lightly used cluster
// touches little of its cache memory.
class IdPool {
 public:
  explicit IdPool(int size) : free_(size) { std::iota(free_.rbegin(), free_.rend(), 0); }

  int num_free() const { return static_cast<int>(free_.size()); }
  std::span<const int> free_ids() const { return free_; }

  int Allocate() {
    CARAVAN_CHECK(!free_.empty());
    const int id = free_.back();
    free_.pop_back();
    return id;
  }

  void Free(int id) { free_.push_back(id); }

  // Takes these particular ids off the free list.
  void Reserve(const std::set<int>& ids) {
    std::erase_if(free_, [&](int id) { return ids.contains(id); });
  }

 private:
  std::vector<int> free_;
};

}  // namespace caravan::schedule
