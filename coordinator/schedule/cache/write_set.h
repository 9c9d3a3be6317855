#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "proto/step.h"

namespace caravan::schedule {

// The pages and slots that some steps write. If those steps are lost, each stage may have done all, some or none of the
// writes, so nothing that they touch can be trusted.
class WriteSet {
 public:
  // Adds a write to `page`, from its token at `offset` to its end.
  void AddPage(PageId page, int offset) { pages_[page] = std::min(IntactTokens(page), offset); }
  void AddSlot(int slot) { slots_.insert(slot); }

  void Add(const proto::CacheOrder& order) {
    if (!order.writes()) return;
    if (order.part == proto::CacheOrder::Part::kPage) {
      AddPage(order.id, 0);
    } else {
      AddSlot(order.id);
    }
  }

  // Returns how many of a page's tokens come before the first one that is written.
  int IntactTokens(PageId page) const {
    const auto found = pages_.find(page);
    return found == pages_.end() ? kPageTokens : found->second;
  }

  // Maps each written page to its IntactTokens().
  const std::map<PageId, int>& pages() const { return pages_; }
  bool HasSlot(int slot) const { return slots_.contains(slot); }

 private:
  std::map<PageId, int> pages_;
  std::set<int> slots_;
};

}  // namespace caravan::schedule
