#pragma once

#include <numeric>
#include <set>
#include <span>
#include <vector>

#include "base/status.h"

namespace caravan {

// Lends out the numbers of pages or slots. The last one returned is the next one lent, so that a lightly used cluster
// touches little of its cache.
class IdPool {
 public:
  explicit IdPool(int size) : free_(size) { std::iota(free_.rbegin(), free_.rend(), 0); }

  int available() const { return static_cast<int>(free_.size()); }
  std::span<const int> free_ids() const { return free_; }

  int Take() {
    CARAVAN_CHECK(!free_.empty());
    const int id = free_.back();
    free_.pop_back();
    return id;
  }

  void Return(int id) { free_.push_back(id); }

  void Withdraw(const std::set<int>& ids) {
    std::erase_if(free_, [&](int id) { return ids.contains(id); });
  }

 private:
  std::vector<int> free_;
};

}  // namespace caravan
