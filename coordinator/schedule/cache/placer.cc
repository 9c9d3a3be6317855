#include "coordinator/schedule/cache/placer.h"

#include <algorithm>
#include <climits>
#include <set>

#include "base/arithmetic.h"

namespace caravan {
namespace {

// Fewer tokens than this are not worth waiting for, nor a snapshot of their own.
constexpr int kLeastShared = 16;

// A loop pushes no more than this out of the cache, since it may end with any token. Nor does it leave more unsaved.
constexpr int kLoopPages = 16;

// A state is as large as hundreds of pages, so the disk gets one for this many checkpoints.
constexpr int kCheckpointsPerSave = 8;

PrefixCache EmptyCache(const SchedulerLimits& limits, std::set<PageId> remnants = {}) {
  return {limits.pages, limits.slots + limits.spare_slots, limits.recurrent, std::move(remnants)};
}

int MissingPages(const Job& job, int tokens) {
  return CeilDiv(tokens, kPageTokens) - static_cast<int>(job.lease.pages.size());
}

// A page is kept back for each running job that may need one, or a prompt would be read only to be preempted.
int KeptBack(const Jobs& running) {
  return static_cast<int>(std::ranges::count_if(
      running, [](const auto& entry) { return MissingPages(entry.second, entry.second.sequence.final_length()) > 0; }));
}

}  // namespace

Placer::Placer(const SchedulerLimits& limits) : limits_(limits), cache_(EmptyCache(limits)) {}

// The stages before the lost one compute everything again, since it needs their activations. The later ones need not,
// unless they have states, which must pass through every token.
void Placer::Forget(int stage, Jobs& waiting) {
  depth_ = std::max(untouched_ ? depth_ : 0, stage + 1);
  const bool spares = depth_ < limits_.stages && !limits_.recurrent;
  std::set<PageId> remnants;
  for (auto& [id, job] : waiting) {
    if (!spares) {
      job.remnant = {};
    } else if (!untouched_) {
      const PrefixCache::Match match = cache_.Find(job.sequence.Wanted(), job.owner());
      job.remnant = {match.pages, cache_.OriginsOf(match)};
    }
    remnants.insert(job.remnant.pages.begin(), job.remnant.pages.end());
  }
  cache_ = EmptyCache(limits_, std::move(remnants));
  untouched_ = true;
}

void Placer::Adopt(const SchedulerLimits& limits, Jobs& waiting) {
  limits_ = limits;
  Forget(limits.stages - 1, waiting);
  for (auto& [id, job] : waiting) job.disk.Adopt(limits);
}

Placer::Admission Placer::Admit(Job& job, Jobs& running) {
  using enum DiskTrail::State;
  if (job.disk.state() == kToAsk || job.disk.state() == kAsking) return Admission::kLater;
  const auto leader = running.find(job.leader.id);
  if (leader != running.end() && leader->second.sequence.scheduled() < job.leader.position) return Admission::kLater;

  const Text wanted = job.sequence.Wanted();
  PrefixCache::Match match = cache_.Find(wanted, job.owner());
  if (FindLeader(job, match.length, running)) return Admission::kLater;
  const int full_pages = match.length / kPageTokens;
  if (Saves(job) && job.disk.state() == kUnasked && wanted.size() / kPageTokens > full_pages) {
    job.disk.Ask(full_pages);
    return Admission::kLater;
  }
  const bool loads = job.disk.pages_found() > full_pages;
  if (loads) {
    match.length = full_pages * kPageTokens;
    match.pages.resize(full_pages);
    match.snapshot = -1;
  }
  const int pages = cache_.Cost(match, CeilDiv(job.sequence.length(), kPageTokens));
  if (pages + KeptBack(running) > cache_.available_pages()) return Admission::kNoRoom;

  job.sequence.Skip(cache_.OriginsOf(match));
  job.lease = cache_.Attach(match, job.sequence.id(), job.owner());
  job.remnant.begin = static_cast<int>(job.lease.pages.size()) * kPageTokens;
  untouched_ = false;
  CARAVAN_CHECK(Grow(job, job.sequence.length()));
  job.checkpoint = job.confirmed = job.start = loads ? job.disk.pages_found() * kPageTokens : match.length;
  job.leader = {};
  if (loads) job.disk.Load(full_pages);
  if (job.sequence.attempt() > 0) SavePages(job, CacheOrder::Action::kSave, 0);  // the saves may have been lost
  if (job.shares && limits_.recurrent) ChooseSnapshots(job, match.common);
  return Admission::kAdmitted;
}

bool Placer::FindLeader(Job& job, int cached, Jobs& running) const {
  if (!job.shares) return false;
  const std::span<const TokenId> wanted = job.sequence.Wanted().tokens;
  Job::Leader best{.position = std::max(cached, std::min<int>(cached + kLeastShared, std::ssize(wanted)) - 1)};
  for (const auto& [id, other] : running) {
    const Sequence& sequence = other.sequence;
    const std::span<const TokenId> prompt = sequence.tokens().first(sequence.prompt_size());
    const size_t beyond = std::max(best.position, sequence.scheduled());
    if (!other.shares || beyond >= std::min(wanted.size(), prompt.size())) continue;
    // Hundreds of jobs may share a long start, so that is compared last.
    const std::span<const TokenId> rest = wanted.subspan(beyond);
    const auto more = std::ranges::mismatch(rest, prompt.subspan(beyond)).in1 - rest.begin();
    if (more > 0 && std::ranges::equal(wanted.first(beyond), prompt.first(beyond))) {
      best = {id, static_cast<int>(beyond + more)};
    }
  }
  if (best.id == 0) return false;
  job.leader = best;
  if (limits_.recurrent) running.at(best.id).snapshots.insert(best.position);
  return true;
}

// Each of these ends a chunk, so a long conversation does not get one for every turn. The first turn is what other
// conversations share, the last ones are where this one is edited or continued, and the same prompt may come again.
void Placer::ChooseSnapshots(Job& job, int common) const {
  const std::span<const int> turn_ends = job.sequence.turn_ends();
  const int last = job.sequence.prompt_size() - 1;
  const int first = turn_ends.empty() ? last : std::clamp(turn_ends.front(), 0, last);
  job.snapshots = {first, last};
  for (const int end : turn_ends.last(std::min<size_t>(turn_ends.size(), 2))) job.snapshots.insert(std::min(end, last));
  // Two prompts have parted here, so a third may.
  if (common >= job.start + kLeastShared) job.snapshots.insert(std::min(common, last));
  if (!limits_.disk_cache) return;
  job.saves = {first - first % kPageTokens, last - last % kPageTokens};
  const int period = kCheckpointsPerSave * limits_.checkpoint_tokens;
  for (int end = period; end < job.sequence.final_length(); end += period) job.saves.insert(end);
}

bool Placer::Grow(Job& job, int tokens) {
  while (MissingPages(job, tokens) > 0) {
    if (cache_.available_pages() == 0) return false;
    const size_t index = job.lease.pages.size();
    const bool is_left = index < job.remnant.pages.size();
    if (is_left && cache_.TakeRemnant(job.remnant.pages[index])) {
      job.lease.pages.push_back(job.remnant.pages[index]);
    } else {
      job.lease.pages.push_back(cache_.TakePage());
      if (is_left) job.remnant.begin = static_cast<int>(index + 1) * kPageTokens;
    }
  }
  return true;
}

// Guesses take no slot that a waiting job is owed, and end before any place where the state must be that of known
// tokens.
int Placer::RoomForGuesses(const Job& job, int most, const Jobs& running) const {
  if (limits_.recurrent && cache_.available_slots() <= limits_.slots - std::ssize(running)) return 0;
  const int64_t pages = std::ssize(job.lease.pages) + cache_.available_pages();
  const int64_t room = pages * kPageTokens - job.sequence.scheduled() - job.sequence.ready();
  return static_cast<int>(std::min<int64_t>({most, room, std::max(job.Headroom() - job.sequence.ready() - 1, 0)}));
}

void Placer::PrepareGuesses(Job& job, int count) {
  CARAVAN_CHECK(Grow(job, job.sequence.scheduled() + job.sequence.ready() + count));
  if (limits_.recurrent) job.fallbacks.push_back({job.sequence.scheduled(), cache_.TakeCopyOf(job.lease.slot)});
}

int Placer::PrepareLoop(Job& job) {
  const int lent = std::min(cache_.available_pages(), kLoopPages);
  const int64_t pages = std::ssize(job.lease.pages) + (Saves(job) ? lent : std::max(lent, cache_.empty_pages()));
  const int loop = static_cast<int>(std::min<int64_t>(
      {job.sequence.MostLoop(), pages * kPageTokens - job.sequence.length(), std::max(job.Headroom() - 2, 0)}));
  CARAVAN_CHECK(Grow(job, job.sequence.length() + loop));
  job.looping = loop > 0;
  return loop;
}

void Placer::EndLoop(Job& job) {
  job.looping = false;
  cache_.Shrink(job.lease, CeilDiv(job.sequence.length(), kPageTokens));
  if (job.hold != INT_MAX) Hold(job);  // it may have run past that
}

int Placer::DepthOf(const Job& job, const Segment& segment) const {
  const int end = job.sequence.scheduled();
  const std::span<const TokenOrigin> left = job.remnant.origins;
  if (segment.sample || !segment.targets.empty() || segment.position < job.remnant.begin || end > std::ssize(left)) {
    return 0;
  }
  return std::ranges::equal(left.first(end), job.sequence.Computed(end).origins) ? depth_ : 0;
}

void Placer::AfterCut(Job& job) {
  Publish(job);
  const int end = job.sequence.scheduled();
  if (job.snapshots.contains(end)) cache_.Snapshot(job.lease);
  if (job.saves.contains(end)) {
    job.disk.SaveState(CacheOrder::Action::kSave, job.sequence.Computed(end), job.lease, cache_.orders());
  }
  Checkpoint(job);
}

// A step in flight takes the state with it if it is lost. The checkpoint before is only given up once the latest is
// safe.
void Placer::Checkpoint(Job& job) {
  const int position = job.sequence.scheduled();
  const bool is_due = position >= job.checkpoint + limits_.checkpoint_tokens && job.confirmed > job.checkpoint;
  if (!limits_.recurrent || !is_due || job.looping || job.lease.published != position) return;
  cache_.Checkpoint(job.lease);
  job.checkpoint = position;
}

void Placer::AfterResult(Job& job, std::optional<int> wrong) {
  if (wrong) TakeBack(job, *wrong);
  const int known = static_cast<int>(job.sequence.tokens().size());
  while (!job.fallbacks.empty() &&
         (job.fallbacks.size() > 1 ? job.fallbacks[1].position : job.sequence.scheduled()) <= known) {
    cache_.ReleaseSlot(job.fallbacks.front().slot);
    job.fallbacks.pop_front();
  }
  Publish(job);
  Checkpoint(job);
}

// Pages need nothing: what is beyond a sequence's end is never read. A state is replaced by the last one that is right.
void Placer::TakeBack(Job& job, int position) {
  int state_position = job.sequence.scheduled();
  for (; !job.fallbacks.empty(); job.fallbacks.pop_back()) {
    Job::Fallback& fallback = job.fallbacks.back();
    if (state_position > position) {
      std::swap(job.lease.slot, fallback.slot);
      state_position = fallback.position;
    }
    cache_.ReleaseSlot(fallback.slot);
  }
  job.sequence.GoBack(std::min(position, state_position));
}

// Only what will not be written again.
void Placer::Publish(Job& job) {
  const int settled = job.fallbacks.empty() ? job.sequence.scheduled() : job.fallbacks.front().position;
  const Text text = job.sequence.Computed(std::min(settled, job.sequence.length()));
  const int first_page = job.lease.published / kPageTokens;
  cache_.Publish(job.lease, text);
  SavePages(job, CacheOrder::Action::kSave, first_page);
}

void Placer::SavePages(Job& job, CacheOrder::Action action, int first_page) {
  if (!Saves(job)) return;
  job.disk.SavePages(action, job.sequence.Computed(job.lease.published), first_page, job.lease, cache_.orders());
}

// A disk has states only at the ends of pages.
void Placer::Hold(Job& job) const {
  const int position = job.sequence.scheduled();
  const bool is_exact = job.lease.published == position && !job.looping;
  const bool goes_on = limits_.recurrent && Saves(job) && !(is_exact && position % kPageTokens == 0);
  job.hold = goes_on ? RoundUp(position + 1, kPageTokens) : 0;
}

void Placer::Store(Job& job) {
  SavePages(job, CacheOrder::Action::kStore, 0);
  const int end = job.lease.published;
  if (limits_.recurrent && Saves(job) && !job.loading() && end > 0 && end % kPageTokens == 0) {
    job.disk.SaveState(CacheOrder::Action::kStore, job.sequence.Computed(end), job.lease, cache_.orders());
  }
}

bool Placer::AfterDisk(Job& job, const std::vector<bool>& missed) {
  const DiskTrail::Loaded loaded = job.disk.Absorb(missed);
  if (loaded.pages > 0) {
    const int tokens = loaded.pages * kPageTokens;
    loaded_tokens_ += tokens;
    job.sequence.Skip(std::vector(tokens, TokenOrigin::kLoaded));
    cache_.Publish(job.lease, job.sequence.Computed(job.sequence.scheduled()));
  }
  return !loaded.failed;
}

void Placer::Release(Job& job) {
  TakeBack(job, job.sequence.length());
  Publish(job);
  SavePages(job, CacheOrder::Action::kSave, 0);  // a disk may have skipped or dropped some
  if (Saves(job)) job.disk.Touch(job.sequence.Computed(job.lease.published), cache_.orders());
  cache_.Release(job.lease, limits_.recurrent && !job.loading() && !job.looping);
  job.sequence.GoBack(0);
  job.disk.Reset();
  job.snapshots.clear();
  job.saves.clear();
  job.remnant = {};
  job.hold = INT_MAX;
  job.looping = false;
}

void Placer::CheckInvariants(const Jobs& running) const {
  std::vector<const Lease*> leases;
  std::vector<int> fallbacks;
  for (const auto& [id, job] : running) {
    CARAVAN_CHECK(MissingPages(job, job.sequence.scheduled()) <= 0 && job.lease.published <= job.sequence.scheduled());
    CARAVAN_CHECK(job.fallbacks.empty() == (!limits_.recurrent || job.sequence.guesses().empty()));
    leases.push_back(&job.lease);
    for (const Job::Fallback& fallback : job.fallbacks) fallbacks.push_back(fallback.slot);
  }
  CARAVAN_CHECK(std::ssize(fallbacks) <= limits_.spare_slots);
  cache_.CheckInvariants(leases, std::move(fallbacks));
}

}  // namespace caravan
