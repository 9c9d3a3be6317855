#include "coordinator/schedule/cache/prefix_cache.h"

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

PrefixCache::PrefixCache(int pages, int slots, bool recurrent, std::set<PageId> remnants)
    : recurrent_(recurrent),
      slots_(slots),
      nodes_(pages + 1),
      free_pages_(pages),
      free_slots_(slots),
      remnants_(std::move(remnants)) {
  free_pages_.Withdraw(remnants_);
}

// Siblings may hold the same tokens, so there can be several paths to follow.
PrefixCache::Match PrefixCache::Find(const Text& text, RequestId owner) const {
  Match match;
  PageId last = root();
  for (std::vector<std::pair<PageId, int>> open{{root(), 0}}; !open.empty();) {
    const auto [parent, start] = open.back();
    open.pop_back();
    for (const PageId page : nodes_[parent].children) {
      const Node& node = nodes_[page];
      if (node.owner != owner) continue;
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

Lease PrefixCache::Attach(const Match& match, RequestId request, RequestId owner) {
  Lease lease{.pages = match.pages, .published = match.length, .request = request, .owner = owner};
  lease.slot = match.snapshot >= 0 ? TakeState(match, lease) : TakeSlot();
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

// A request that goes on takes back the slot that it left, since a copy might push out the one that another left.
int PrefixCache::TakeState(const Match& match, const Lease& lease) {
  const auto state = std::ranges::find(snapshots_, match.snapshot, &State::slot);
  if (state->left_by == lease.request) return DropState(state);
  Refresh(*state);
  return TakeCopyOf(match.snapshot);
}

// A sibling that starts with the page's first tokens. It gets their snapshots, as it is the one in use.
PageId PrefixCache::Branch(PageId page, int tokens) {
  Node start{nodes_[page].tokens, nodes_[page].origins, nodes_[page].parent, {}, 1, nodes_[page].owner};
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
  if (free_pages_.available() == 0 && !remnants_.empty())
    free_pages_.Return(remnants_.extract(remnants_.begin()).value());
  if (free_pages_.available() == 0) {
    CARAVAN_CHECK(!unheld_.empty());
    Evict(unheld_.front());
  }
  const PageId page = free_pages_.Take();
  nodes_[page].holders = 1;
  return page;
}

bool PrefixCache::TakeRemnant(PageId page) {
  if (remnants_.erase(page) == 0) return false;
  nodes_[page].holders = 1;
  return true;
}

// Returns its slot, which is then neither free nor kept.
int PrefixCache::DropState(std::vector<State>::iterator state) {
  const int slot = state->slot;
  --nodes_[state->page].snapshots;
  snapshots_.erase(state);
  return slot;
}

template <class Predicate>
void PrefixCache::DropStates(const Predicate& unwanted) {
  for (size_t index = snapshots_.size(); index-- > 0;) {
    if (unwanted(snapshots_[index])) free_slots_.Return(DropState(snapshots_.begin() + static_cast<int>(index)));
  }
}

void PrefixCache::Evict(PageId page) {
  Node& node = nodes_[page];
  CARAVAN_CHECK(node.children.empty() && node.holders == 0);
  std::erase(nodes_[node.parent].children, page);
  unheld_.erase(node.place);
  DropStates([&](const State& state) { return state.page == page; });
  node = {};
  free_pages_.Return(page);
}

// Evicts it and all that follow it.
void PrefixCache::Prune(PageId page) {
  std::vector<PageId> pages{page};
  for (size_t next = 0; next < pages.size(); ++next) {
    const std::vector<PageId>& children = nodes_[pages[next]].children;
    pages.insert(pages.end(), children.begin(), children.end());
  }
  for (; !pages.empty(); pages.pop_back()) Evict(pages.back());
}

void PrefixCache::Dismiss(RequestId request) {
  DropStates([&](const State& state) { return state.checkpoint_of == request; });
  for (const PageId page : std::vector(nodes_[root()].children)) {
    if (nodes_[page].owner == request) Prune(page);
  }
}

void PrefixCache::Spoil(Writes writes) {
  for (const CacheOrder& order : std::exchange(orders_, {})) writes.Add(order);
  DropStates([&](State& state) {
    return writes.HasSlot(state.slot) || (state.tokens > writes.Untouched(state.page) && !Rehouse(state, writes));
  });
  for (const auto& [page, untouched] : writes.pages()) {
    Node& node = nodes_[page];
    if (std::ssize(node.tokens) <= untouched) continue;
    while (!node.children.empty()) Prune(node.children.back());
    node.tokens.resize(untouched);
    node.origins.resize(untouched);
    if (untouched == 0) Evict(page);
  }
}

// A snapshot that went with a branch goes back if the copy is lost.
bool PrefixCache::Rehouse(State& state, const Writes& writes) {
  Node& branch = nodes_[state.page];
  for (const PageId page : nodes_[branch.parent].children) {
    Node& node = nodes_[page];
    const int common = std::min({writes.Untouched(page), CommonSize<TokenId>(node.tokens, branch.tokens),
                                 CommonSize<TokenOrigin>(node.origins, branch.origins)});
    if (node.owner != branch.owner || common < state.tokens) continue;
    --branch.snapshots;
    ++node.snapshots;
    state.page = page;
    return true;
  }
  return false;
}

int PrefixCache::TakeSlot() {
  if (free_slots_.available() > 0) return free_slots_.Take();
  CARAVAN_CHECK(!snapshots_.empty());
  return DropState(snapshots_.begin());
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
      node.owner = lease.owner;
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
PrefixCache::State* PrefixCache::Refresh(const State& state) {
  const auto found = std::ranges::find_if(snapshots_, [&](const State& other) { return other.IsAt(state); });
  if (found == snapshots_.end()) return nullptr;
  std::rotate(found, found + 1, snapshots_.end());
  return &snapshots_.back();
}

// The same, and it is no longer for one request alone.
bool PrefixCache::Renew(const State& state) {
  State* kept = Refresh(state);
  if (kept != nullptr) kept->checkpoint_of = kept->left_by = kEveryone;
  return kept != nullptr;
}

void PrefixCache::Keep(const State& state) {
  snapshots_.push_back(state);
  ++nodes_[state.page].snapshots;
}

void PrefixCache::Snapshot(const Lease& lease) {
  State state = StateOf(lease);
  if (Renew(state) || available_slots() == 0) return;
  state.slot = TakeCopyOf(lease.slot);
  Keep(state);
}

// A loss is rare and a next turn is not, so this pushes out no snapshot of a running request's text.
void PrefixCache::Checkpoint(const Lease& lease) {
  State state = StateOf(lease);
  if (Refresh(state) != nullptr) return;
  const auto is_own = [&](const State& other) { return other.checkpoint_of == lease.request; };
  const auto is_idle = [&](const State& other) { return nodes_[other.page].holders == 0; };
  auto replaced = snapshots_.end();
  if (std::ranges::count_if(snapshots_, is_own) >= 2) {
    replaced = std::ranges::find_if(snapshots_, is_own);
  } else if (free_slots_.available() == 0) {
    replaced = std::ranges::find_if(snapshots_, is_idle);
    if (replaced == snapshots_.end()) replaced = std::ranges::find_if(snapshots_, is_own);
    if (replaced == snapshots_.end()) return;
  }
  if (replaced != snapshots_.end()) free_slots_.Return(DropState(replaced));
  state.slot = TakeCopyOf(lease.slot);
  state.checkpoint_of = lease.request;
  Keep(state);
}

void PrefixCache::Release(Lease& lease, bool keep_state) {
  if (keep_state && lease.published > 0 && !Renew(StateOf(lease))) {
    Keep(StateOf(lease));
    snapshots_.back().left_by = lease.request;
  } else {
    free_slots_.Return(lease.slot);
  }
  Shrink(lease, 0);
  lease = {};
}

void PrefixCache::Shrink(Lease& lease, int pages) {
  for (; std::ssize(lease.pages) > pages; lease.pages.pop_back()) {
    const PageId page = lease.pages.back();
    Node& node = nodes_[page];
    if (--node.holders > 0) continue;
    if (node.tokens.empty()) {
      free_pages_.Return(page);
    } else {
      node.place = unheld_.insert(unheld_.end(), page);
    }
  }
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
  pages.insert(pages.end(), remnants_.begin(), remnants_.end());
  for (PageId page = 0; page < root(); ++page) {
    const Node& node = nodes_[page];
    CARAVAN_CHECK(node.holders == holders[page]);
    CARAVAN_CHECK(node.snapshots == std::ranges::count(snapshots_, page, &State::page));
    CARAVAN_CHECK(node.tokens.empty() || std::ranges::count(nodes_[node.parent].children, page) == 1);
    if (node.holders > 0) pages.push_back(page);
  }
  for (const State& state : snapshots_) {
    CARAVAN_CHECK(state.tokens <= std::ssize(nodes_[state.page].tokens));
    other_slots.push_back(state.slot);
  }
  CheckEachOnce(std::move(pages), free_pages_, root());
  CheckEachOnce(std::move(other_slots), free_slots_, slots_);
}

}  // namespace caravan
