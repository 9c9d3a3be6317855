#include "coordinator/schedule/prefix_cache.h"

#include <algorithm>
#include <utility>

namespace caravan {
namespace {

template <class T>
int CommonSize(const std::vector<T>& page, std::span<const T> rest) {
  return static_cast<int>(std::ranges::mismatch(page, rest).in1 - page.begin());
}

void CheckEachOnce(std::vector<int> ids, const IdPool& pool, int size) {
  ids.insert(ids.end(), pool.free_ids().begin(), pool.free_ids().end());
  std::ranges::sort(ids);
  CARAVAN_CHECK(std::ssize(ids) == size);
  for (int id = 0; id < size; ++id) CARAVAN_CHECK(ids[id] == id);
}

}  // namespace

PrefixCache::PrefixCache(int pages, int slots, bool recurrent)
    : recurrent_(recurrent), slots_(slots), nodes_(pages + 1), free_pages_(pages), free_slots_(slots) {}

// Siblings may hold the same tokens, so there can be several paths to follow.
PrefixCache::Match PrefixCache::Find(const Text& text) const {
  Match match;
  PageId last = root();
  for (std::vector<std::pair<PageId, int>> open{{root(), 0}}; !open.empty();) {
    const auto [parent, start] = open.back();
    open.pop_back();
    for (const PageId page : nodes_[parent].children) {
      const Node& node = nodes_[page];
      int common = CommonSize(node.tokens, text.tokens.subspan(start));
      if (!text.origins.empty()) common = std::min(common, CommonSize(node.origins, text.origins.subspan(start)));
      if (common == kPageTokens) open.emplace_back(page, start + common);
      match.common = std::max(match.common, start + common);

      const auto offer = [&, start = start](int tokens, int snapshot) {
        if (tokens > common || start + tokens <= match.length) return;
        match.length = start + tokens;
        match.snapshot = snapshot;
        last = page;
      };
      if (!recurrent_) offer(common, -1);
      if (node.snapshots == 0) continue;
      for (const State& state : snapshots_) {
        if (state.page == page) offer(state.tokens, state.slot);
      }
    }
  }
  for (; last != root(); last = nodes_[last].parent) match.pages.push_back(last);
  std::ranges::reverse(match.pages);
  return match;
}

int PrefixCache::Cost(const Match& match, int pages) const {
  const auto full = std::span(match.pages).first(match.length / kPageTokens);
  return pages - static_cast<int>(std::ranges::count_if(full, [&](PageId page) { return nodes_[page].holders > 0; }));
}

std::vector<TokenOrigin> PrefixCache::OriginsOf(const Match& match) const {
  std::vector<TokenOrigin> origins;
  for (const PageId page : match.pages) {
    origins.insert(origins.end(), nodes_[page].origins.begin(), nodes_[page].origins.end());
  }
  origins.resize(match.length);
  return origins;
}

Lease PrefixCache::Attach(const Match& match) {
  Lease lease{.pages = match.pages, .published = match.length};
  if (match.snapshot >= 0) Refresh(StateOf(lease));
  lease.slot = match.snapshot >= 0 ? TakeCopyOf(match.snapshot) : TakeSlot();
  const int full = match.length / kPageTokens;
  for (const PageId page : std::span(match.pages).first(full)) Hold(page);

  const int rest = match.length % kPageTokens;
  if (rest == 0) return lease;
  const PageId last = match.pages.back();
  if (nodes_[last].holders == 0 && std::ssize(nodes_[last].tokens) == rest) {
    Hold(last);  // to write on where its tokens end
  } else {
    lease.pages.back() = Branch(last, rest);
  }
  return lease;
}

// A sibling that starts with the page's first tokens. It gets their snapshots, as it is the one in use.
PageId PrefixCache::Branch(PageId page, int tokens) {
  Node start{nodes_[page].tokens, nodes_[page].origins, nodes_[page].parent, {}, 1};
  start.tokens.resize(tokens);
  start.origins.resize(tokens);
  const PageId branch = TakePage();
  nodes_[start.parent].children.push_back(branch);
  nodes_[branch] = std::move(start);
  Copy(CacheOrder::Part::kPage, page, branch);
  for (State& state : snapshots_) {
    if (state.page != page || state.tokens > tokens) continue;
    state.page = branch;
    --nodes_[page].snapshots;
    ++nodes_[branch].snapshots;
  }
  return branch;
}

void PrefixCache::Hold(PageId page) {
  if (nodes_[page].holders++ == 0) unheld_.erase(nodes_[page].place);
}

// The source may be what has just been dropped to make room.
void PrefixCache::Copy(CacheOrder::Part part, int source, int id) {
  if (source != id) orders_.push_back({CacheOrder::Action::kCopy, part, id, source});
}

PageId PrefixCache::TakePage() {
  if (free_pages_.available() == 0) {
    CARAVAN_CHECK(!unheld_.empty());
    Evict(unheld_.front());
  }
  const PageId page = free_pages_.Take();
  nodes_[page].holders = 1;
  return page;
}

void PrefixCache::Evict(PageId page) {
  Node& node = nodes_[page];
  CARAVAN_CHECK(node.children.empty());
  std::erase(nodes_[node.parent].children, page);
  unheld_.erase(node.place);
  for (const State& state : snapshots_) {
    if (state.page == page) free_slots_.Return(state.slot);
  }
  std::erase_if(snapshots_, [&](const State& state) { return state.page == page; });
  node = {};
  free_pages_.Return(page);
}

int PrefixCache::TakeSlot() {
  if (free_slots_.available() > 0) return free_slots_.Take();
  const State oldest = snapshots_.at(0);
  snapshots_.erase(snapshots_.begin());
  --nodes_[oldest.page].snapshots;
  return oldest.slot;
}

int PrefixCache::TakeCopyOf(int slot) {
  const int copy = TakeSlot();
  Copy(CacheOrder::Part::kSlot, slot, copy);
  return copy;
}

void PrefixCache::Publish(Lease& lease, const Text& text) {
  for (; lease.published < text.size(); ++lease.published) {
    const int index = lease.published / kPageTokens;
    Node& node = nodes_[lease.pages[index]];
    if (node.tokens.empty()) {
      node.parent = index == 0 ? root() : lease.pages[index - 1];
      nodes_[node.parent].children.push_back(lease.pages[index]);
    }
    node.tokens.push_back(text.tokens[lease.published]);
    node.origins.push_back(text.origins[lease.published]);
  }
}

PrefixCache::State PrefixCache::StateOf(const Lease& lease) {
  const int last = lease.published - 1;
  return {lease.slot, lease.pages[last / kPageTokens], last % kPageTokens + 1};
}

// Counts a use of the snapshot at the same place, if there is one.
bool PrefixCache::Refresh(const State& state) {
  const auto found = std::ranges::find_if(snapshots_, [&](const State& other) { return other.IsAt(state); });
  if (found == snapshots_.end()) return false;
  std::rotate(found, found + 1, snapshots_.end());
  return true;
}

void PrefixCache::Keep(const State& state) {
  snapshots_.push_back(state);
  ++nodes_[state.page].snapshots;
}

void PrefixCache::Snapshot(const Lease& lease) {
  State state = StateOf(lease);
  if (Refresh(state) || available_slots() == 0) return;
  state.slot = TakeCopyOf(lease.slot);
  Keep(state);
}

void PrefixCache::Release(Lease& lease, bool keep_state) {
  if (keep_state && lease.published > 0 && !Refresh(StateOf(lease))) {
    Keep(StateOf(lease));
  } else {
    free_slots_.Return(lease.slot);
  }
  for (; !lease.pages.empty(); lease.pages.pop_back()) {
    const PageId page = lease.pages.back();
    Node& node = nodes_[page];
    if (--node.holders > 0) continue;
    if (node.tokens.empty()) {
      free_pages_.Return(page);
    } else {
      node.place = unheld_.insert(unheld_.end(), page);
    }
  }
  lease = {};
}

void PrefixCache::CheckInvariants(std::span<const Lease* const> leases, std::vector<int> other_slots) const {
  std::vector<int> holders(root());
  for (const Lease* lease : leases) {
    other_slots.push_back(lease->slot);
    for (int index = 0; const PageId page : lease->pages) {
      const int tokens = std::clamp(lease->published - kPageTokens * index++, 0, kPageTokens);
      CARAVAN_CHECK(std::ssize(nodes_[page].tokens) == tokens && (tokens == kPageTokens || nodes_[page].holders == 1));
      ++holders[page];
    }
  }
  std::vector<int> pages(unheld_.begin(), unheld_.end());
  for (PageId page = 0; page < root(); ++page) {
    const Node& node = nodes_[page];
    CARAVAN_CHECK(node.holders == holders[page]);
    CARAVAN_CHECK(node.snapshots == std::ranges::count(snapshots_, page, &State::page));
    CARAVAN_CHECK(node.tokens.empty() || std::ranges::count(nodes_[node.parent].children, page) == 1);
    if (node.holders > 0) pages.push_back(page);
  }
  for (const State& state : snapshots_) other_slots.push_back(state.slot);
  CheckEachOnce(std::move(pages), free_pages_, root());
  CheckEachOnce(std::move(other_slots), free_slots_, slots_);
}

}  // namespace caravan
