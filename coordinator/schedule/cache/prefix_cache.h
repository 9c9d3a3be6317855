// Allocates the cluster's pages and slots, and keeps their contents for reuse until the memory is needed.
//
// Pages that hold verified tokens form a radix tree, in which a path from the root spells a prefix. Prefixes are
// compared token by token, never by a hash. A recurrent model can resume only at a position that also has a snapshot of
// its state.
//
// Every stage runs steps in the order in which they were scheduled. A token therefore counts as cached as soon as it is
// in a step, and a freed page or slot can be reallocated at once: the steps that still use it are ahead on every stage.
#pragma once

#include <list>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/id_pool.h"
#include "coordinator/schedule/cache/prefix_identity.h"
#include "coordinator/schedule/cache/write_set.h"
#include "proto/step.h"

namespace caravan::schedule {

// One sequence's page table and slot, which only the PrefixCache changes. A sequence shares only full pages, and never
// writes to a page that it shares.
struct CacheAllocation {
  coordinator::RequestId request = 0;
  std::vector<PageId> pages;
  int slot = -1;
  int num_published = 0;  // leading tokens that are in the tree

  int num_pages() const { return static_cast<int>(pages.size()); }
};

class PrefixCache {
 public:
  struct Match {
    int num_cached_tokens = 0;    // tokens that need not be computed
    std::vector<PageId> pages;    // the pages that hold them
    int snapshot_slot = -1;       // the slot that holds the recurrent state after them
    int num_matching_tokens = 0;  // the length of the longest matching prefix, with or without a snapshot
  };

  // `reserved` pages are empty, but AppendReservedPage may ask for them by number, so they are allocated last.
  PrefixCache(int num_pages, int num_slots, bool recurrent, std::set<PageId> reserved = {});

  // Finds the longest part of `prefix` that a sequence can resume after. Any non-const call invalidates the match.
  Match Find(const TokenSpan& prefix) const;

  // Returns how many of the available pages a sequence uses up if it starts from `match` and grows to `num_pages`.
  int PagesNeeded(const Match& match, int num_pages) const;
  std::vector<TokenOrigin> OriginsOf(const Match& match) const;

  // Allocates a slot and the pages of `match`, and copies what cannot be shared.
  CacheAllocation Allocate(const Match& match, coordinator::RequestId request);

  // Appends an empty page, and evicts the least recently used one if none is free.
  void AppendPage(CacheAllocation& allocation) { allocation.pages.push_back(AllocatePage()); }

  // Appends this reserved page. Returns false if it has been allocated already.
  bool AppendReservedPage(CacheAllocation& allocation, PageId page);

  // Frees the pages after the first `num_pages`.
  void Shrink(CacheAllocation& allocation, int num_pages);

  // Frees the pages and the slot. Published tokens stay cached, and with `keep_state` the slot becomes a snapshot.
  void Free(CacheAllocation& allocation, bool keep_state);

  // Copies `source` to a new slot, and evicts the least recently used snapshot if none is free. The caller gives the
  // new slot back with FreeSlot, or makes it an allocation's with ReplaceSlot.
  int CopySlot(int source);
  void FreeSlot(int slot) { free_slots_.Free(slot); }
  void ReplaceSlot(CacheAllocation& allocation, int slot) { FreeSlot(std::exchange(allocation.slot, slot)); }

  // Adds `prefix` to the tree, where Find sees it. The allocation's pages hold it, and will not be overwritten.
  void Publish(CacheAllocation& allocation, const TokenSpan& prefix);

  // Snapshots the allocation's state, which must be the one after its published tokens, if a slot is available.
  void TakeSnapshot(const CacheAllocation& allocation);

  // Takes a snapshot for the request itself to resume from after a fault. A request keeps its last two checkpoints.
  void TakeCheckpoint(const CacheAllocation& allocation);

  // Drops the checkpoints and private pages of a request that has ended. Its allocation must have been freed.
  void RemoveRequest(coordinator::RequestId request);

  // Drops the queued orders, and all that they and `writes` were to put in pages and slots. Nothing may be allocated.
  void Invalidate(WriteSet writes);

  // The stages must carry out the queued orders after the segments scheduled so far, and before any later segment.
  void QueueOrders(std::span<const proto::CacheOrder> orders) {
    orders_.insert(orders_.end(), orders.begin(), orders.end());
  }
  std::vector<proto::CacheOrder> TakeOrders() { return std::exchange(orders_, {}); }

  int num_empty_pages() const { return free_pages_.num_free() + static_cast<int>(reserved_.size()); }
  int num_evictable_pages() const { return static_cast<int>(evictable_.size()); }
  int num_available_pages() const { return num_empty_pages() + num_evictable_pages(); }
  int num_snapshots() const { return static_cast<int>(snapshots_.size()); }
  int num_available_slots() const { return free_slots_.num_free() + num_snapshots(); }

  // Aborts unless `allocations` and `other_slots` are exactly what has been allocated.
  void CheckInvariants(std::span<const CacheAllocation* const> allocations, std::vector<int> other_slots) const;

 private:
  // A page. It is in the tree if it has content, and can have children only if it is full.
  struct Node {
    PageContent content;
    PageId parent = 0;
    std::vector<PageId> children;
    int ref_count = 0;
    int num_snapshots = 0;
    std::list<PageId>::iterator lru_entry;  // valid while the page is in evictable_
  };

  // A slot that holds the recurrent state after the first `num_tokens` tokens of `page`.
  struct Snapshot {
    int slot = 0;
    PageId page = 0;
    int num_tokens = 0;
    std::optional<coordinator::RequestId> checkpoint_of;  // set while it is only that request's checkpoint
    std::optional<coordinator::RequestId> left_by;        // set while it is only the slot that this request freed
  };

  PageId root() const { return static_cast<PageId>(nodes_.size()) - 1; }

  // Pages.
  PageId AllocatePage();
  void Ref(PageId page);
  PageId Fork(PageId page, int num_tokens);
  void Evict(PageId page);
  void EvictSubtree(PageId page);

  // Slots and snapshots.
  int AllocateSlot();
  int RestoreSnapshot(int slot, coordinator::RequestId request);
  static Snapshot StateOf(const CacheAllocation& allocation);
  Snapshot* TouchSnapshotAt(const Snapshot& position);
  bool ShareSnapshotAt(const Snapshot& position);
  void AddSnapshot(const Snapshot& snapshot);
  void MoveSnapshot(Snapshot& snapshot, PageId page);
  bool MoveToIntactSibling(Snapshot& snapshot, const WriteSet& writes);
  int RemoveSnapshot(std::vector<Snapshot>::iterator snapshot);
  template <class Predicate>
  void FreeSnapshotsIf(const Predicate& predicate);

  void QueueCopy(proto::CacheOrder::Part part, int source, int destination);

  bool recurrent_;
  int num_slots_;
  std::vector<Node> nodes_;  // indexed by page, with the root last
  IdPool free_pages_;
  IdPool free_slots_;
  std::set<PageId> reserved_;
  std::list<PageId> evictable_;      // unreferenced pages, least recently used first, so each precedes its parent
  std::vector<Snapshot> snapshots_;  // least recently used first
  std::vector<proto::CacheOrder> orders_;
};

}  // namespace caravan::schedule
