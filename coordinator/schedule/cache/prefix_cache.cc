#include "coordinator/schedule/cache/prefix_cache.h"

#include <algorithm>
#include <utility>

namespace caravan::schedule {
namespace {

// Aborts unless every id below `size` is either in `used` or free, exactly once.
void CheckEachIdOnce(std::vector<int> used, const IdPool& pool, int size) {
  used.insert(used.end(), pool.free_ids().begin(), pool.free_ids().end());
  std::ranges::sort(used);
  CARAVAN_CHECK(std::ssize(used) == size);
  for (int id = 0; id < size; ++id) CARAVAN_CHECK(used[id] == id);
}

}  // namespace

PrefixCache::PrefixCache(int num_pages, int num_slots, bool recurrent, std::set<PageId> reserved)
    : recurrent_(recurrent),
      num_slots_(num_slots),
      nodes_(num_pages + 1),
      free_pages_(num_pages),
      free_slots_(num_slots),
      reserved_(std::move(reserved)) {
  free_pages_.Reserve(reserved_);
}

// Sibling pages may hold the same tokens, so the search can have several paths to follow.
PrefixCache::Match PrefixCache::Find(const TokenSpan& prefix) const {
  Match match;
  PageId last_page = root();
  for (std::vector<std::pair<PageId, int>> stack{{root(), 0}}; !stack.empty();) {
    const auto [parent, start] = stack.back();
    stack.pop_back();
    const TokenSpan rest = prefix.From(start);
    for (const PageId page : nodes_[parent].children) {
      const Node& node = nodes_[page];
      const int common = CommonPrefixLength(node.content.span(), rest);
      if (common == 0) continue;
      if (common == kPageTokens) stack.emplace_back(page, start + common);
      match.num_matching_tokens = std::max(match.num_matching_tokens, start + common);

      const auto consider = [&, start = start](int num_tokens, int snapshot_slot) {
        if (num_tokens > common || start + num_tokens <= match.num_cached_tokens) return;
        match.num_cached_tokens = start + num_tokens;
        match.snapshot_slot = snapshot_slot;
        last_page = page;
      };
      if (!recurrent_) consider(common, -1);
      if (node.num_snapshots == 0) continue;
      for (const Snapshot& snapshot : snapshots_) {
        if (snapshot.page == page) consider(snapshot.num_tokens, snapshot.slot);
      }
    }
  }
  for (PageId page = last_page; page != root(); page = nodes_[page].parent) match.pages.push_back(page);
  std::ranges::reverse(match.pages);
  return match;
}

int PrefixCache::PagesNeeded(const Match& match, int num_pages) const {
  const auto full_pages = std::span(match.pages).first(match.num_cached_tokens / kPageTokens);
  const auto is_in_use = [&](PageId page) { return nodes_[page].ref_count > 0; };
  return num_pages - static_cast<int>(std::ranges::count_if(full_pages, is_in_use));
}

std::vector<TokenOrigin> PrefixCache::OriginsOf(const Match& match) const {
  std::vector<TokenOrigin> origins;
  for (const PageId page : match.pages) {
    const std::span<const TokenOrigin> more = nodes_[page].content.span().origins;
    origins.insert(origins.end(), more.begin(), more.end());
  }
  origins.resize(match.num_cached_tokens);
  return origins;
}

CacheAllocation PrefixCache::Allocate(const Match& match, coordinator::RequestId request) {
  CacheAllocation allocation{.request = request, .pages = match.pages, .num_published = match.num_cached_tokens};
  allocation.slot = match.snapshot_slot >= 0 ? RestoreSnapshot(match.snapshot_slot, request) : AllocateSlot();
  for (const PageId page : std::span(match.pages).first(match.num_cached_tokens / kPageTokens)) Ref(page);

  const int partial_tokens = match.num_cached_tokens % kPageTokens;
  if (partial_tokens == 0) return allocation;
  const PageId partial_page = match.pages.back();
  if (nodes_[partial_page].ref_count == 0 && nodes_[partial_page].content.size() == partial_tokens) {
    Ref(partial_page);  // The sequence can append to this page in place.
  } else {
    allocation.pages.back() = Fork(partial_page, partial_tokens);
  }
  return allocation;
}

bool PrefixCache::AppendReservedPage(CacheAllocation& allocation, PageId page) {
  if (reserved_.erase(page) == 0) return false;
  nodes_[page].ref_count = 1;
  allocation.pages.push_back(page);
  return true;
}

void PrefixCache::Shrink(CacheAllocation& allocation, int num_pages) {
  for (; allocation.num_pages() > num_pages; allocation.pages.pop_back()) {
    const PageId page = allocation.pages.back();
    Node& node = nodes_[page];
    if (--node.ref_count > 0) continue;
    if (node.content.empty()) {
      free_pages_.Free(page);
    } else {
      node.lru_entry = evictable_.insert(evictable_.end(), page);
    }
  }
}

void PrefixCache::Free(CacheAllocation& allocation, bool keep_state) {
  if (keep_state && allocation.num_published > 0 && !ShareSnapshotAt(StateOf(allocation))) {
    AddSnapshot(StateOf(allocation));
    snapshots_.back().left_by = allocation.request;
  } else {
    FreeSlot(allocation.slot);
  }
  Shrink(allocation, 0);
  allocation = {};
}

int PrefixCache::CopySlot(int source) {
  const int copy = AllocateSlot();
  QueueCopy(proto::CacheOrder::Part::kSlot, source, copy);
  return copy;
}

void PrefixCache::Publish(CacheAllocation& allocation, const TokenSpan& prefix) {
  while (allocation.num_published < prefix.size()) {
    const int index = allocation.num_published / kPageTokens;
    Node& node = nodes_[allocation.pages[index]];
    if (node.content.empty()) {
      node.parent = index == 0 ? root() : allocation.pages[index - 1];
      nodes_[node.parent].children.push_back(allocation.pages[index]);
    }
    const int end = std::min((index + 1) * kPageTokens, prefix.size());
    node.content.Append(prefix.Slice(allocation.num_published, end));
    allocation.num_published = end;
  }
}

void PrefixCache::TakeSnapshot(const CacheAllocation& allocation) {
  Snapshot snapshot = StateOf(allocation);
  if (ShareSnapshotAt(snapshot) || num_available_slots() == 0) return;
  snapshot.slot = CopySlot(allocation.slot);
  AddSnapshot(snapshot);
}

// Faults are rare and follow-up turns are common, so a checkpoint never evicts a snapshot in a running request's pages,
// other than its own request's older checkpoint.
void PrefixCache::TakeCheckpoint(const CacheAllocation& allocation) {
  Snapshot checkpoint = StateOf(allocation);
  if (TouchSnapshotAt(checkpoint) != nullptr) return;
  const auto is_own = [&](const Snapshot& other) { return other.checkpoint_of == allocation.request; };
  const auto is_idle = [&](const Snapshot& other) { return nodes_[other.page].ref_count == 0; };
  auto victim = snapshots_.end();
  if (std::ranges::count_if(snapshots_, is_own) >= 2) {
    victim = std::ranges::find_if(snapshots_, is_own);
  } else if (free_slots_.num_free() == 0) {
    victim = std::ranges::find_if(snapshots_, is_idle);
    if (victim == snapshots_.end()) victim = std::ranges::find_if(snapshots_, is_own);
    if (victim == snapshots_.end()) return;
  }
  if (victim != snapshots_.end()) FreeSlot(RemoveSnapshot(victim));
  checkpoint.slot = CopySlot(allocation.slot);
  checkpoint.checkpoint_of = allocation.request;
  AddSnapshot(checkpoint);
}

template <class Predicate>
void PrefixCache::FreeSnapshotsIf(const Predicate& predicate) {
  for (int index = num_snapshots() - 1; index >= 0; --index) {
    if (predicate(snapshots_[index])) FreeSlot(RemoveSnapshot(snapshots_.begin() + index));
  }
}

void PrefixCache::RemoveRequest(coordinator::RequestId request) {
  FreeSnapshotsIf([&](const Snapshot& snapshot) { return snapshot.checkpoint_of == request; });
  for (const PageId page : std::vector(nodes_[root()].children)) {
    if (nodes_[page].content.span().scope == CacheScope::PrivateTo(request)) EvictSubtree(page);
  }
}

void PrefixCache::Invalidate(WriteSet writes) {
  for (const proto::CacheOrder& order : TakeOrders()) writes.Add(order);
  FreeSnapshotsIf([&](Snapshot& snapshot) {
    if (writes.HasSlot(snapshot.slot)) return true;
    return snapshot.num_tokens > writes.IntactTokens(snapshot.page) && !MoveToIntactSibling(snapshot, writes);
  });
  for (const auto& [page, intact_tokens] : writes.pages()) {
    Node& node = nodes_[page];
    if (node.content.size() <= intact_tokens) continue;
    while (!node.children.empty()) EvictSubtree(node.children.back());
    node.content.Truncate(intact_tokens);
    if (intact_tokens == 0) Evict(page);
  }
}

PageId PrefixCache::AllocatePage() {
  if (free_pages_.num_free() == 0 && !reserved_.empty()) free_pages_.Free(reserved_.extract(reserved_.begin()).value());
  if (free_pages_.num_free() == 0) {
    CARAVAN_CHECK(!evictable_.empty());
    Evict(evictable_.front());
  }
  const PageId page = free_pages_.Allocate();
  nodes_[page].ref_count = 1;
  return page;
}

void PrefixCache::Ref(PageId page) {
  if (nodes_[page].ref_count++ == 0) evictable_.erase(nodes_[page].lru_entry);
}

// Copies the first `num_tokens` of `page` to a new sibling, for copy-on-write. The snapshots among those tokens move to
// the sibling, because it is in use and so will be evicted later.
PageId PrefixCache::Fork(PageId page, int num_tokens) {
  Node node{.parent = nodes_[page].parent, .ref_count = 1};
  node.content.Append(nodes_[page].content.span().First(num_tokens));
  const PageId fork = AllocatePage();  // This may evict `page` itself.
  nodes_[node.parent].children.push_back(fork);
  nodes_[fork] = std::move(node);
  QueueCopy(proto::CacheOrder::Part::kPage, page, fork);
  for (Snapshot& snapshot : snapshots_) {
    if (snapshot.page == page && snapshot.num_tokens <= num_tokens) MoveSnapshot(snapshot, fork);
  }
  return fork;
}

void PrefixCache::Evict(PageId page) {
  Node& node = nodes_[page];
  CARAVAN_CHECK(node.children.empty() && node.ref_count == 0);
  std::erase(nodes_[node.parent].children, page);
  evictable_.erase(node.lru_entry);
  FreeSnapshotsIf([&](const Snapshot& snapshot) { return snapshot.page == page; });
  node = {};
  free_pages_.Free(page);
}

void PrefixCache::EvictSubtree(PageId page) {
  std::vector<PageId> subtree{page};
  for (size_t next = 0; next < subtree.size(); ++next) {
    const std::vector<PageId>& children = nodes_[subtree[next]].children;
    subtree.insert(subtree.end(), children.begin(), children.end());
  }
  for (; !subtree.empty(); subtree.pop_back()) Evict(subtree.back());
}

int PrefixCache::AllocateSlot() {
  if (free_slots_.num_free() > 0) return free_slots_.Allocate();
  CARAVAN_CHECK(!snapshots_.empty());
  return RemoveSnapshot(snapshots_.begin());
}

// Returns a slot with the snapshot's state. A resumed request gets back the very slot that it left, because making a
// copy might evict the slot that another preempted request left.
int PrefixCache::RestoreSnapshot(int slot, coordinator::RequestId request) {
  const auto snapshot = std::ranges::find(snapshots_, slot, &Snapshot::slot);
  if (snapshot->left_by == request) return RemoveSnapshot(snapshot);
  TouchSnapshotAt(*snapshot);
  return CopySlot(slot);
}

// Describes the allocation's own slot as a snapshot after its published tokens.
PrefixCache::Snapshot PrefixCache::StateOf(const CacheAllocation& allocation) {
  const int last = allocation.num_published - 1;
  return {allocation.slot, allocation.pages[last / kPageTokens], last % kPageTokens + 1};
}

// Makes the snapshot at the same page and token the most recently used. Returns null if there is none.
PrefixCache::Snapshot* PrefixCache::TouchSnapshotAt(const Snapshot& position) {
  const auto found = std::ranges::find_if(snapshots_, [&](const Snapshot& other) {
    return other.page == position.page && other.num_tokens == position.num_tokens;
  });
  if (found == snapshots_.end()) return nullptr;
  std::rotate(found, found + 1, snapshots_.end());
  return &snapshots_.back();
}

// Touches the snapshot at the same page and token, and unties it from any one request. Returns whether there is one.
bool PrefixCache::ShareSnapshotAt(const Snapshot& position) {
  Snapshot* snapshot = TouchSnapshotAt(position);
  if (snapshot != nullptr) snapshot->checkpoint_of = snapshot->left_by = std::nullopt;
  return snapshot != nullptr;
}

void PrefixCache::AddSnapshot(const Snapshot& snapshot) {
  snapshots_.push_back(snapshot);
  ++nodes_[snapshot.page].num_snapshots;
}

void PrefixCache::MoveSnapshot(Snapshot& snapshot, PageId page) {
  --nodes_[snapshot.page].num_snapshots;
  ++nodes_[page].num_snapshots;
  snapshot.page = page;
}

// A snapshot that Fork moved to a copy can move back to the original if the step that made the copy is lost.
bool PrefixCache::MoveToIntactSibling(Snapshot& snapshot, const WriteSet& writes) {
  const Node& node = nodes_[snapshot.page];
  for (const PageId sibling : nodes_[node.parent].children) {
    const int common = CommonPrefixLength(nodes_[sibling].content.span(), node.content.span());
    if (std::min(common, writes.IntactTokens(sibling)) < snapshot.num_tokens) continue;
    MoveSnapshot(snapshot, sibling);
    return true;
  }
  return false;
}

// Returns the snapshot's slot, which the caller must use or free.
int PrefixCache::RemoveSnapshot(std::vector<Snapshot>::iterator snapshot) {
  const int slot = snapshot->slot;
  --nodes_[snapshot->page].num_snapshots;
  snapshots_.erase(snapshot);
  return slot;
}

// The two are equal when the source itself was evicted to allocate the destination. The data is then already in place.
void PrefixCache::QueueCopy(proto::CacheOrder::Part part, int source, int destination) {
  if (source != destination) orders_.push_back({proto::CacheOrder::Action::kCopy, part, destination, source});
}

void PrefixCache::CheckInvariants(std::span<const CacheAllocation* const> allocations,
                                  std::vector<int> other_slots) const {
  std::vector<int> used_slots = std::move(other_slots);
  std::vector<int> ref_counts(root());
  for (const CacheAllocation* allocation : allocations) {
    used_slots.push_back(allocation->slot);
    for (int index = 0; const PageId page : allocation->pages) {
      const int num_tokens = std::clamp(allocation->num_published - kPageTokens * index++, 0, kPageTokens);
      CARAVAN_CHECK(nodes_[page].content.size() == num_tokens);
      CARAVAN_CHECK(num_tokens == kPageTokens || nodes_[page].ref_count == 1);
      ++ref_counts[page];
    }
  }
  std::vector<int> used_pages(evictable_.begin(), evictable_.end());
  used_pages.insert(used_pages.end(), reserved_.begin(), reserved_.end());
  for (PageId page = 0; page < root(); ++page) {
    const Node& node = nodes_[page];
    CARAVAN_CHECK(node.ref_count == ref_counts[page]);
    CARAVAN_CHECK(node.num_snapshots == std::ranges::count(snapshots_, page, &Snapshot::page));
    CARAVAN_CHECK(node.content.empty() || std::ranges::count(nodes_[node.parent].children, page) == 1);
    if (node.ref_count > 0) used_pages.push_back(page);
  }
  for (const Snapshot& snapshot : snapshots_) {
    CARAVAN_CHECK(snapshot.num_tokens <= nodes_[snapshot.page].content.size());
    used_slots.push_back(snapshot.slot);
  }
  CheckEachIdOnce(std::move(used_pages), free_pages_, root());
  CheckEachIdOnce(std::move(used_slots), free_slots_, num_slots_);
}

}  // namespace caravan::schedule
