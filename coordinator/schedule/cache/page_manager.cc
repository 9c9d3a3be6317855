#include "coordinator/schedule/cache/page_manager.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "base/arithmetic.h"

namespace caravan::schedule {
namespace {

using enum proto::CacheOrder::Action;

// A shorter run of common tokens is not worth waiting for, and not worth a snapshot of its own.
constexpr int kMinSharedTokens = 16;

// A decode loop may end at any token, so it evicts at most this many cached pages in advance. With a disk cache, this
// also bounds how many of its pages are not yet saved.
constexpr int kLoopPages = 16;

// A recurrent state is as large as hundreds of pages, so only one in this many checkpoints also goes to disk.
constexpr int kCheckpointsPerSave = 8;

PrefixCache EmptyCache(const SchedulerLimits& limits, std::set<PageId> reserved = {}) {
  return {limits.pages, limits.slots + limits.spare_slots, limits.recurrent, std::move(reserved)};
}

bool Fits(int num_tokens, const CacheAllocation& allocation) {
  return CeilDiv(num_tokens, kPageTokens) <= allocation.num_pages();
}

}  // namespace

PageManager::PageManager(const SchedulerLimits& limits) : limits_(limits), cache_(EmptyCache(limits)) {}

void PageManager::AddRequest(coordinator::RequestId id, PageKeys keys) {
  entries_.emplace(id, Entry{DiskCacheClient(limits_, std::move(keys))});
}

void PageManager::RemoveRequest(coordinator::RequestId id) {
  entries_.erase(id);
  cache_.RemoveRequest(id);
}

PageManager::Admission PageManager::Admit(const Sequence& sequence, const Sequences& running) {
  Entry& entry = entries_.at(sequence.id());
  if (IsDeferred(entry, running)) return {Admission::kDeferred};

  const TokenSpan prefix = sequence.ReusablePrefix();
  PrefixCache::Match match = cache_.Find(prefix);
  if (const std::optional<PrefixProducer> producer = FindProducer(sequence, match.num_cached_tokens, running)) {
    entry.producer = producer;
    if (limits_.recurrent) entries_.at(producer->id).running.snapshot_positions.insert(producer->position);
    return {Admission::kDeferred};
  }
  const int pages_in_memory = match.num_cached_tokens / kPageTokens;
  if (UsesDisk(sequence) && entry.disk.state() == DiskCacheClient::State::kNotLookedUp &&
      prefix.num_full_pages() > pages_in_memory) {
    entry.disk.StartLookup(pages_in_memory);
    return {Admission::kDeferred};
  }
  // The disk's longer prefix replaces the partial page and the snapshot that were found in memory.
  const bool loads = entry.disk.num_pages_found() > pages_in_memory;
  if (loads) {
    match.num_cached_tokens = pages_in_memory * kPageTokens;
    match.pages.resize(pages_in_memory);
    match.snapshot_slot = -1;
  }
  const int pages_needed = cache_.PagesNeeded(match, CeilDiv(sequence.length(), kPageTokens));
  if (pages_needed + WatermarkPages(running) > cache_.num_available_pages()) return {Admission::kNoPages};

  std::vector<TokenOrigin> origins = cache_.OriginsOf(match);
  const int num_cached_tokens = loads ? entry.disk.num_pages_found() * kPageTokens : match.num_cached_tokens;
  entry.running = {.allocation = cache_.Allocate(match, sequence.id()),
                   .num_cached_tokens = num_cached_tokens,
                   .num_computed_tokens = num_cached_tokens,
                   .checkpoint_position = num_cached_tokens};
  entry.producer.reset();
  entry.surviving.reused_from = entry.running.allocation.num_pages() * kPageTokens;
  admitted_since_loss_ = true;
  CARAVAN_CHECK(Grow(entry, sequence.length()));
  if (loads) entry.disk.StartLoad(pages_in_memory);
  if (UsesDisk(sequence) && sequence.attempt() > 0) {
    // The saves of an earlier attempt may have been lost with its steps.
    TokenSpan cached = prefix.First(match.num_cached_tokens);
    cached.origins = origins;
    SavePages(kSave, cached, 0, entry);
  }
  if (limits_.recurrent && sequence.cache_scope().is_shared()) {
    ChooseSnapshotPositions(sequence, match.num_matching_tokens, entry.running);
  }
  return {Admission::kAdmitted, std::move(origins)};
}

// Returns whether what an earlier call of Admit deferred the sequence for is still under way.
bool PageManager::IsDeferred(const Entry& entry, const Sequences& running) {
  using enum DiskCacheClient::State;
  if (entry.disk.state() == kLookupQueued || entry.disk.state() == kLookupInFlight) return true;
  const auto producer = entry.producer ? running.find(entry.producer->id) : running.end();
  return producer != running.end() && producer->second.num_scheduled() < entry.producer->position;
}

// Finds the running sequence that has yet to prefill the longest common prefix, if that beats the cache by enough.
std::optional<PageManager::PrefixProducer> PageManager::FindProducer(const Sequence& sequence, int num_cached,
                                                                     const Sequences& running) {
  if (!sequence.cache_scope().is_shared()) return std::nullopt;
  const TokenSpan prefix = sequence.ReusablePrefix();
  std::optional<PrefixProducer> best;
  int length_to_beat = std::max(num_cached, std::min(num_cached + kMinSharedTokens, prefix.size()) - 1);
  for (const auto& [id, other] : running) {
    const TokenSpan prompt = other.PromptSpan();
    const int start = std::max(length_to_beat, other.num_scheduled());
    if (start >= std::min(prefix.size(), prompt.size())) continue;
    // Hundreds of sequences may share a long system prompt, so the tokens before `start` are compared last.
    const int more = CommonPrefixLength(prefix.From(start), prompt.From(start));
    if (more == 0 || CommonPrefixLength(prefix.First(start), prompt) < start) continue;
    length_to_beat = start + more;
    best = {id, length_to_beat};
  }
  return best;
}

// Admission leaves one page for each running sequence that may still need one. Otherwise a prompt would be prefilled
// only to be preempted.
int PageManager::WatermarkPages(const Sequences& running) const {
  int num_pages = 0;
  for (const auto& [id, sequence] : running) {
    if (!Fits(sequence.max_length(), entries_.at(id).running.allocation)) ++num_pages;
  }
  return num_pages;
}

// Each snapshot ends a prefill chunk, so a long conversation does not get one for every turn. The first turn is what
// other conversations share, the last two are where this one is edited or continued, and the whole prompt may be sent
// again.
void PageManager::ChooseSnapshotPositions(const Sequence& sequence, int num_matching, Running& running) const {
  const std::span<const int> turn_ends = sequence.turn_ends();
  const int last = sequence.prompt_size() - 1;
  const int first = turn_ends.empty() ? last : std::clamp(turn_ends.front(), 0, last);
  std::set<int>& snapshots = running.snapshot_positions;
  snapshots = {first, last};
  for (const int end : turn_ends.last(std::min<size_t>(turn_ends.size(), 2))) snapshots.insert(std::min(end, last));
  // Where two prompts have diverged, a third one may too.
  if (num_matching >= running.num_cached_tokens + kMinSharedTokens) snapshots.insert(std::min(num_matching, last));

  if (!limits_.disk_cache) return;
  running.save_positions = {first - first % kPageTokens, last - last % kPageTokens};
  const int period = kCheckpointsPerSave * limits_.checkpoint_tokens;
  for (int end = period; end < sequence.max_length(); end += period) running.save_positions.insert(end);
}

// A sequence gets its surviving pages back where it can, so that the stages which still hold them can skip its replay.
bool PageManager::Grow(Entry& entry, int num_tokens) {
  CacheAllocation& allocation = entry.running.allocation;
  SurvivingPages& surviving = entry.surviving;
  while (!Fits(num_tokens, allocation)) {
    if (cache_.num_available_pages() == 0) return false;
    const int index = allocation.num_pages();
    const bool survived = index < std::ssize(surviving.pages);
    if (survived && cache_.AppendReservedPage(allocation, surviving.pages[index])) continue;
    cache_.AppendPage(allocation);
    if (survived) surviving.reused_from = (index + 1) * kPageTokens;
  }
  return true;
}

void PageManager::Free(const Sequence& sequence) {
  Entry& entry = entries_.at(sequence.id());
  Running& running = entry.running;
  CARAVAN_CHECK(running.rollback_states.empty());
  Publish(sequence, entry);
  if (UsesDisk(sequence)) {
    const TokenSpan published = sequence.Prefix(running.allocation.num_published);
    SavePages(kSave, published, 0, entry);  // A disk may have skipped or evicted some of the earlier saves.
    cache_.QueueOrders(entry.disk.TouchPages(published));
  }
  cache_.Free(running.allocation, /*keep_state=*/limits_.recurrent && !entry.loading() && !running.looping);
  entry.disk.Reset();
  entry.surviving = {};
  entry.running = {};
}

int PageManager::MaxSegmentSize(const Sequence& sequence) const {
  const Entry& entry = entries_.at(sequence.id());
  if (entry.loading()) return 0;
  int end = entry.running.drain_position;
  for (const std::set<int>* positions : {&entry.running.snapshot_positions, &entry.running.save_positions}) {
    const auto next = positions->upper_bound(sequence.num_scheduled());
    if (next != positions->end()) end = std::min(end, *next);
  }
  return std::max(end - sequence.num_scheduled(), 0);
}

// A recurrent model needs a slot for the rollback state, and may not take one that a waiting sequence is entitled to.
int PageManager::DraftCapacity(const Sequence& sequence, int max_drafts, int num_running) const {
  if (limits_.recurrent && cache_.num_available_slots() <= limits_.slots - num_running) return 0;
  const int64_t num_pages = entries_.at(sequence.id()).running.allocation.num_pages() + cache_.num_available_pages();
  const int64_t capacity = num_pages * kPageTokens - sequence.num_scheduled() - sequence.num_pending();
  return static_cast<int>(std::min<int64_t>(max_drafts, capacity));
}

void PageManager::AllocateForDrafts(const Sequence& sequence, int num_drafts) {
  Entry& entry = entries_.at(sequence.id());
  CARAVAN_CHECK(Grow(entry, sequence.num_scheduled() + sequence.num_pending() + num_drafts));
  if (!limits_.recurrent) return;
  entry.running.rollback_states.push_back({sequence.num_scheduled(), cache_.CopySlot(entry.running.allocation.slot)});
}

int PageManager::AllocateForLoop(const Sequence& sequence, int max_tokens) {
  Entry& entry = entries_.at(sequence.id());
  int extra_pages = std::min(cache_.num_available_pages(), kLoopPages);
  if (!UsesDisk(sequence)) extra_pages = std::max(extra_pages, cache_.num_empty_pages());
  const int64_t num_pages = entry.running.allocation.num_pages() + extra_pages;
  const int num_tokens = static_cast<int>(std::min<int64_t>(max_tokens, num_pages * kPageTokens - sequence.length()));
  CARAVAN_CHECK(Grow(entry, sequence.length() + num_tokens));
  entry.running.looping = num_tokens > 0;
  return num_tokens;
}

void PageManager::EndLoop(const Sequence& sequence) {
  Running& running = entries_.at(sequence.id()).running;
  running.looping = false;
  cache_.Shrink(running.allocation, CeilDiv(sequence.length(), kPageTokens));
  if (running.drain_position != INT_MAX) StartDrain(sequence, running);  // The loop may have run past the position.
}

void PageManager::FillPageTable(const Sequence& sequence, proto::Segment& segment) const {
  const CacheAllocation& allocation = entries_.at(sequence.id()).running.allocation;
  const int num_pages = CeilDiv(sequence.num_scheduled() + segment.loop, kPageTokens);
  segment.slot = allocation.slot;
  segment.pages.assign(allocation.pages.begin(), allocation.pages.begin() + num_pages);
}

// The later stages can skip a segment that needs no logits, if they hold the same tokens in the same pages and computed
// them in the same phases.
int PageManager::ReplayDepth(const Sequence& sequence, const proto::Segment& segment) const {
  if (segment.sample || !segment.targets.empty()) return 0;
  const SurvivingPages& surviving = entries_.at(sequence.id()).surviving;
  const int end = sequence.num_scheduled();
  if (segment.position < surviving.reused_from || end > std::ssize(surviving.origins)) return 0;
  return std::ranges::equal(std::span(surviving.origins).first(end), sequence.Prefix(end).origins) ? replay_depth_ : 0;
}

void PageManager::OnScheduled(const Sequence& sequence) {
  Entry& entry = entries_.at(sequence.id());
  Publish(sequence, entry);
  const int end = sequence.num_scheduled();
  if (entry.running.snapshot_positions.contains(end)) cache_.TakeSnapshot(entry.running.allocation);
  if (entry.running.save_positions.contains(end)) SaveState(kSave, sequence.Prefix(end), entry);
  CheckpointIfDue(sequence, entry.running);
}

std::vector<proto::CacheOrder> PageManager::NextDiskReads(const Sequence& sequence) {
  Entry& entry = entries_.at(sequence.id());
  if (!entry.disk.has_reads()) return {};
  return entry.disk.NextReads(sequence.ReusablePrefix(), entry.running.allocation);
}

// Pages need no rollback, because nothing past a sequence's end is read. A recurrent state is replaced by the latest
// copy that has seen no discarded draft.
int PageManager::RollBack(const Sequence& sequence, int position) {
  Running& running = entries_.at(sequence.id()).running;
  int state_position = sequence.num_scheduled();
  for (; !running.rollback_states.empty(); running.rollback_states.pop_back()) {
    const RollbackState& state = running.rollback_states.back();
    if (state_position > position) {
      cache_.ReplaceSlot(running.allocation, state.slot);
      state_position = state.position;
    } else {
      cache_.FreeSlot(state.slot);
    }
  }
  return std::min(position, state_position);
}

void PageManager::OnResult(const Sequence& sequence, int num_computed) {
  Entry& entry = entries_.at(sequence.id());
  entry.running.num_computed_tokens = num_computed;
  entry.disk.OnProgress();
  // A rollback state is obsolete once the next one, or else the live state, has seen only verified tokens.
  std::vector<RollbackState>& states = entry.running.rollback_states;
  for (; !states.empty(); states.erase(states.begin())) {
    const int next_position = states.size() > 1 ? states[1].position : sequence.num_scheduled();
    if (next_position > std::ssize(sequence.tokens())) break;
    cache_.FreeSlot(states.front().slot);
  }
  Publish(sequence, entry);
  CheckpointIfDue(sequence, entry.running);
}

DiskCacheClient::LoadResult PageManager::OnDiskResult(coordinator::RequestId id, const std::vector<bool>& missed) {
  return entries_.at(id).disk.OnReadResult(missed);
}

void PageManager::OnLoaded(const Sequence& sequence) {
  cache_.Publish(entries_.at(sequence.id()).running.allocation, sequence.Prefix(sequence.num_scheduled()));
}

// Publishes and saves the tokens that no rollback can overwrite.
void PageManager::Publish(const Sequence& sequence, Entry& entry) {
  Running& running = entry.running;
  const int end = running.rollback_states.empty() ? sequence.num_scheduled() : running.rollback_states.front().position;
  const int first_page = running.allocation.num_published / kPageTokens;
  cache_.Publish(running.allocation, sequence.Prefix(std::min(end, sequence.length())));
  if (UsesDisk(sequence)) SavePages(kSave, sequence.Prefix(running.allocation.num_published), first_page, entry);
}

// A lost step corrupts the recurrent state that it was updating, so recovery resumes from a checkpoint. A new one,
// which replaces the one before the latest, is taken only once a result shows that the latest was copied safely.
void PageManager::CheckpointIfDue(const Sequence& sequence, Running& running) {
  const int position = sequence.num_scheduled();
  const bool is_due = position >= running.checkpoint_position + limits_.checkpoint_tokens &&
                      running.num_computed_tokens > running.checkpoint_position;
  if (!limits_.recurrent || !is_due || running.looping || running.allocation.num_published != position) return;
  cache_.TakeCheckpoint(running.allocation);
  running.checkpoint_position = position;
}

void PageManager::SavePages(proto::CacheOrder::Action action, const TokenSpan& prefix, int first_page, Entry& entry) {
  cache_.QueueOrders(entry.disk.SavePages(action, prefix, first_page, entry.running.allocation));
}

void PageManager::SaveState(proto::CacheOrder::Action action, const TokenSpan& prefix, Entry& entry) {
  const proto::CacheOrder order = entry.disk.SaveState(action, prefix, entry.running.allocation);
  cache_.QueueOrders({&order, 1});
}

// The disks hold recurrent states only at page boundaries, so such a sequence runs on to the next one. Any other stops
// at once.
void PageManager::StartDrain(const Sequence& sequence, Running& running) const {
  const int position = sequence.num_scheduled();
  const bool is_savable =
      running.allocation.num_published == position && !running.looping && position % kPageTokens == 0;
  const bool runs_on = limits_.recurrent && UsesDisk(sequence) && !is_savable;
  running.drain_position = runs_on ? RoundUp(position + 1, kPageTokens) : 0;
}

void PageManager::CancelDrain() {
  for (auto& [id, entry] : entries_) entry.running.drain_position = INT_MAX;
}

void PageManager::Flush(const Sequence& sequence) {
  if (!UsesDisk(sequence)) return;
  Entry& entry = entries_.at(sequence.id());
  const int end = entry.running.allocation.num_published;
  SavePages(kStore, sequence.Prefix(end), 0, entry);
  if (limits_.recurrent && !entry.loading() && end > 0 && end % kPageTokens == 0) {
    SaveState(kStore, sequence.Prefix(end), entry);
  }
}

void PageManager::OnStepsLost(WriteSet writes) {
  for (auto& [id, entry] : entries_) entry.disk.Reset();
  cache_.Invalidate(std::move(writes));
}

// The stages before the lost one must replay every token, because it needs their activations. The later ones can keep
// their pages, unless they have recurrent states, which must pass through every token again.
void PageManager::OnStageLost(int stage, const Sequences& waiting) {
  // With no admission since the previous loss, the cache is still empty and the pages found then are still right.
  replay_depth_ = std::max(admitted_since_loss_ ? 0 : replay_depth_, stage + 1);
  const bool any_survive = replay_depth_ < limits_.stages && !limits_.recurrent;
  std::set<PageId> reserved;
  for (const auto& [id, sequence] : waiting) {
    SurvivingPages& surviving = entries_.at(id).surviving;
    if (!any_survive) {
      surviving = {};
    } else if (admitted_since_loss_) {
      const PrefixCache::Match match = cache_.Find(sequence.ReusablePrefix());
      surviving = {match.pages, cache_.OriginsOf(match)};
    }
    reserved.insert(surviving.pages.begin(), surviving.pages.end());
  }
  cache_ = EmptyCache(limits_, std::move(reserved));
  admitted_since_loss_ = false;
}

void PageManager::Reconfigure(const SchedulerLimits& limits, const Sequences& waiting) {
  limits_ = limits;
  OnStageLost(limits.stages - 1, waiting);
  for (auto& [id, entry] : entries_) entry.disk.Reconfigure(limits);
}

void PageManager::CheckInvariants(const Sequences& running, const Sequences& waiting) const {
  CARAVAN_CHECK(entries_.size() == running.size() + waiting.size());
  for (const auto& [id, sequence] : waiting) {
    const Running& unused = entries_.at(id).running;
    CARAVAN_CHECK(unused.allocation.pages.empty() && unused.allocation.slot == -1 && unused.rollback_states.empty());
  }
  std::vector<const CacheAllocation*> allocations;
  std::vector<int> rollback_slots;
  for (const auto& [id, sequence] : running) {
    const Running& held = entries_.at(id).running;
    CARAVAN_CHECK(Fits(sequence.num_scheduled(), held.allocation));
    CARAVAN_CHECK(held.allocation.num_published <= sequence.num_scheduled());
    CARAVAN_CHECK(held.rollback_states.empty() == (!limits_.recurrent || sequence.drafts().empty()));
    allocations.push_back(&held.allocation);
    for (const RollbackState& state : held.rollback_states) rollback_slots.push_back(state.slot);
  }
  CARAVAN_CHECK(std::ssize(rollback_slots) <= limits_.spare_slots);
  cache_.CheckInvariants(allocations, std::move(rollback_slots));
}

}  // namespace caravan::schedule
