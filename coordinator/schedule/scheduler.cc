#include "coordinator/schedule/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/schedule/composer.h"
#include "coordinator/schedule/request_check.h"

namespace caravan {
namespace {

// The draft model works for this many jobs, the oldest.
constexpr int kMostDrafted = 4;

bool AreInVocabulary(const std::vector<ScoredToken>& tokens, int vocabulary) {
  const auto known = [&](const auto& entry) { return entry.token >= 0 && entry.token < vocabulary; };
  return std::ranges::all_of(
      tokens, [&](const ScoredToken& scored) { return known(scored) && std::ranges::all_of(scored.top, known); });
}

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), placer_(limits) {
  CARAVAN_CHECK(limits.pages >= CeilDiv(limits.context, kPageTokens));
  CARAVAN_CHECK(limits.stages > 0 && limits.slots > 0 && limits.step_tokens >= limits.slots && limits.spare_slots >= 0);
}

StatusOr<RequestId> Scheduler::Submit(Request request) {
  RETURN_IF_ERROR(CheckRequest(request, limits_.vocabulary, limits_.context));
  if (running() + waiting() >= limits_.slots + limits_.max_waiting) {
    return Error(StatusCode::kResourceExhausted, "the queue is full with {} requests; try again later",
                 running() + waiting());
  }
  const RequestId id = ++last_request_;
  const bool shares = limits_.prefix_cache && request.use_cache && !request.score_prompt;
  const bool speculates = limits_.speculation && request.speculate;
  Sequence sequence(id, std::move(request), limits_.context);
  if (sequence.trivial()) {
    commands_.notices.push_back({id, {.cached_tokens = 0, .finish = FinishReason::kLength}});
  } else {
    waiting_.emplace(id, Job{std::move(sequence), shares, speculates, DiskTrail(limits_.recurrent)});
  }
  return id;
}

void Scheduler::Cancel(RequestId id) {
  if (const auto found = running_.find(id); found != running_.end()) Evict(found);
  waiting_.erase(id);
}

void Scheduler::Propose(const Proposal& proposal) {
  const auto found = running_.find(proposal.request);
  const auto known = [&](TokenId token) { return token >= 0 && token < limits_.vocabulary; };
  if (found != running_.end() && std::ranges::all_of(proposal.tokens, known))
    found->second.model_drafter.Hear(proposal);
}

void Scheduler::Interrupt() {
  ++epoch_;
  paused_ = true;
  flights_.clear();
  StartOver();
}

void Scheduler::Resume() { paused_ = false; }

void Scheduler::FailAll(const Status& reason) {
  CARAVAN_CHECK(!reason.ok());
  while (!running_.empty()) Evict(running_.begin());
  while (!waiting_.empty()) Fail(waiting_.begin()->first, reason);
}

Job* Scheduler::Find(RequestId id, uint64_t attempt) {
  for (Jobs* jobs : {&running_, &waiting_}) {
    const auto found = jobs->find(id);
    if (found != jobs->end() && found->second.sequence.attempt() == attempt) return &found->second;
  }
  return nullptr;
}

void Scheduler::Fail(RequestId id, const Status& reason) {
  if (running_.contains(id) || waiting_.contains(id)) commands_.notices.push_back({id, {.status = reason}});
  Cancel(id);
}

void Scheduler::Evict(Jobs::iterator entry) {
  placer_.Release(entry->second);
  if (auto order = entry->second.model_drafter.Stop(entry->first)) commands_.drafts.push_back(*std::move(order));
  waiting_.insert(running_.extract(entry));
}

void Scheduler::StartOver() {
  while (!running_.empty()) Evict(running_.begin());
  for (auto& [id, job] : waiting_) {
    job.sequence.GoBack(0);
    job.disk.Reset();
  }
  placer_.Forget();
}

Status Scheduler::Absorb(StepResult result, std::span<const std::chrono::nanoseconds> busy) {
  if (result.epoch != epoch_) return OkStatus();
  RETURN_IF_ERROR(CheckResult(result));
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  if (!result.status.ok()) {
    // Others may already be building on pages that the step should have written.
    for (const Flight::Part& part : flight.parts) Fail(part.request, result.status);
    for (const Flight::DiskPart& part : flight.disk_parts) Fail(part.request, result.status);
    StartOver();
    return OkStatus();
  }
  if (!busy.empty()) times_.Observe(flight.load, std::chrono::duration<double>(std::ranges::max(busy)).count());
  AbsorbMisses(flight, result.missed);
  for (size_t i = 0; i < flight.parts.size(); ++i) AbsorbSegment(flight.parts[i], std::move(result.segments[i]));
  return OkStatus();
}

Status Scheduler::CheckResult(const StepResult& result) const {
  if (flights_.empty() || flights_.front().id != result.id)
    return Invalid("step {} was not the next to end", result.id);
  const Flight& flight = flights_.front();
  const auto answers = [&](const Flight::Part& part, const SegmentResult& segment) {
    const bool fits = segment.status.ok()
                          ? segment.scored.size() == part.targets && segment.sampled.size() == part.draws
                          : segment.scored.size() <= part.targets && segment.sampled.size() <= part.draws;
    return fits && AreInVocabulary(segment.scored, limits_.vocabulary) &&
           AreInVocabulary(segment.sampled, limits_.vocabulary);
  };
  const auto is_order = [&](int index) { return index >= 0 && std::cmp_less(index, flight.orders); };
  if (!result.status.ok() ||
      (std::ranges::equal(flight.parts, result.segments, answers) && std::ranges::all_of(result.missed, is_order))) {
    return OkStatus();
  }
  return Invalid("the result of step {} is not what the step asked for", result.id);
}

void Scheduler::AbsorbSegment(const Flight::Part& part, SegmentResult result) {
  Job* job = Find(part.request, part.attempt);
  if (job == nullptr) return;
  Sequence::Outcome outcome = job->sequence.Absorb(part.position, part.end, std::move(result));
  placer_.AfterResult(*job, outcome.wrong);
  const bool is_news = outcome.is_news();
  Notice notice{part.request, std::move(outcome.update)};
  const Update& update = notice.update;
  job->model_drafter.Count(static_cast<int>(update.tokens.size()), job->model_drafted ? outcome.accepted : 0);
  counters_.computed_tokens += outcome.computed;
  counters_.accepted_tokens += outcome.accepted;
  if (update.cached_tokens) {
    counters_.prompt_tokens += job->sequence.prompt_size();
    counters_.cached_tokens += *update.cached_tokens;
  }
  if (notice.last()) Cancel(part.request);
  if (is_news) commands_.notices.push_back(std::move(notice));
}

void Scheduler::AbsorbMisses(const Flight& flight, const std::vector<int>& missed) {
  for (const Flight::DiskPart& part : flight.disk_parts) {
    Job* job = Find(part.request, part.attempt);
    if (job == nullptr) continue;
    std::vector<bool> own(part.end - part.begin);
    for (const size_t index : missed) {
      if (index >= part.begin && index < part.end) own[index - part.begin] = true;
    }
    if (!placer_.AfterDisk(*job, own)) Evict(running_.find(part.request));
  }
}

Commands Scheduler::Advance() {
  if (!paused_) {
    GrowRunning();
    // A step may compute what a waiting job was waiting for.
    do {
      AdmitWaiting();
    } while (AddStep());
    if (limits_.draft_model) SteerDraftModel();
  }
  return std::exchange(commands_, {});
}

// The oldest running job can have every page, so it always ends.
void Scheduler::GrowRunning() {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    while (!placer_.Grow(entry->second, entry->second.sequence.length())) {
      const bool is_youngest = std::next(entry) == running_.end();
      Evict(std::prev(running_.end()));
      ++counters_.preemptions;
      if (is_youngest) return;
    }
  }
}

// Nobody overtakes a job that waits for room.
void Scheduler::AdmitWaiting() {
  for (auto next = waiting_.begin(); next != waiting_.end() && running() < limits_.slots;) {
    const auto entry = next++;
    const Placer::Admission admission = placer_.Admit(entry->second, running_);
    if (admission == Placer::Admission::kNoRoom) return;
    if (admission == Placer::Admission::kAdmitted) running_.insert(waiting_.extract(entry));
  }
}

bool Scheduler::AddStep() {
  Composer composer(limits_, times_, placer_, running_, static_cast<int>(flights_.size()));
  if (!composer.has_room()) return false;
  auto [step, masks, drafted] = std::move(composer).Compose();
  step.orders = placer_.TakeOrders();
  Flight flight{.load = StepLoad::Of(step)};
  AddDiskOrders(step, flight);
  if (step.segments.empty() && step.orders.empty()) return false;

  step.epoch = epoch_;
  step.id = flight.id = ++last_step_;
  flight.orders = step.orders.size();
  for (const Segment& segment : step.segments) {
    Job& job = running_.at(segment.sequence);
    flight.parts.push_back({segment.sequence, job.sequence.attempt(), segment.position, job.sequence.scheduled(),
                            segment.targets.size(), static_cast<size_t>(segment.Draws())});
    job.last_step = step.id;
    placer_.AfterCut(job);
  }
  counters_.drafted_tokens += drafted;
  flights_.push_back(std::move(flight));
  if (!masks.empty()) commands_.masks.push_back({epoch_, step.id, std::move(masks)});
  commands_.steps.push_back(std::move(step));
  return true;
}

// Every question goes at once, but a step loads for one job only.
void Scheduler::AddDiskOrders(Step& step, Flight& flight) {
  if (!limits_.disk_cache) return;
  const auto add = [&](Job& job) {
    const size_t begin = step.orders.size();
    if (job.shares) job.disk.AddOrders(job.sequence.Wanted(), job.lease, step.orders);
    if (step.orders.size() == begin) return false;
    flight.disk_parts.push_back({job.sequence.id(), job.sequence.attempt(), begin, step.orders.size()});
    return true;
  };
  for (auto& [id, job] : waiting_) add(job);
  for (auto& [id, job] : running_) {
    if (!add(job)) continue;
    flight.load = {};
    return;
  }
}

void Scheduler::SteerDraftModel() {
  int rank = 0;
  for (auto& [id, job] : running_) {
    if (!job.speculates) continue;
    auto order = rank++ < kMostDrafted ? job.model_drafter.Steer(job.sequence) : job.model_drafter.Stop(id);
    if (order) commands_.drafts.push_back(*std::move(order));
  }
}

SchedulerCounters Scheduler::counters() const {
  SchedulerCounters counters = counters_;
  counters.loaded_tokens = placer_.loaded_tokens();
  counters.cached_pages = placer_.cache().cached_pages();
  counters.snapshots = placer_.cache().snapshots();
  return counters;
}

void Scheduler::CheckInvariants() const {
  placer_.CheckInvariants(running_);
  for (const auto& [id, job] : running_) CARAVAN_CHECK(job.sequence.scheduled() <= job.sequence.final_length());
  for (const auto& [id, job] : waiting_) {
    CARAVAN_CHECK(job.lease.pages.empty() && job.lease.slot == -1 && job.fallbacks.empty());
    CARAVAN_CHECK(job.sequence.scheduled() == 0 && job.sequence.ready() > 0);
  }
  CARAVAN_CHECK(running() <= limits_.slots && running() + waiting() <= limits_.slots + limits_.max_waiting);
  CARAVAN_CHECK(std::ssize(flights_) <= limits_.stages + 1);
  CARAVAN_CHECK(!paused_ || (running_.empty() && flights_.empty()));
}

}  // namespace caravan
