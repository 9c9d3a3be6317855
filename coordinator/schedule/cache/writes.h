#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "proto/step.h"

namespace caravan {

// The pages and slots that some steps write. If those are lost, each stage may have done all, part or none of it.
class Writes {
 public:
  void AddPage(PageId page, int first_token) { pages_[page] = std::min(Untouched(page), first_token); }
  void AddSlot(int slot) { slots_.insert(slot); }

  void Add(const CacheOrder& order) {
    if (!order.writes()) return;
    if (order.part == CacheOrder::Part::kPage) {
      AddPage(order.id, 0);
    } else {
      AddSlot(order.id);
    }
  }

  // How many of a page's tokens come before the first that is written.
  int Untouched(PageId page) const {
    const auto found = pages_.find(page);
    return found == pages_.end() ? kPageTokens : found->second;
  }

  const std::map<PageId, int>& pages() const { return pages_; }
  bool HasSlot(int slot) const { return slots_.contains(slot); }

 private:
  std::map<PageId, int> pages_;
  std::set<int> slots_;
};

}  // namespace caravan
