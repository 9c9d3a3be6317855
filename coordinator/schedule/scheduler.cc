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

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), placer_(limits) { Adopt(limits); }

void Scheduler::Adopt(const SchedulerLimits& limits) {
  CARAVAN_CHECK(limits.pages >= CeilDiv(limits.context, kPageTokens));
  CARAVAN_CHECK(limits.stages > 0 && limits.slots > 0 && limits.step_tokens >= limits.slots && limits.spare_slots >= 0);
  CARAVAN_CHECK(limits.checkpoint_tokens > 0 && limits.checkpoint_tokens % kPageTokens == 0);
  CARAVAN_CHECK(paused_ && (waiting_.empty() || limits.context == limits_.context));
  limits_ = limits;
  times_ = {};
  placer_.Adopt(limits, waiting_);
}

StatusOr<RequestId> Scheduler::Submit(PreparedRequest prepared) {
  RETURN_IF_ERROR(CheckRequest(prepared.request, limits_.vocabulary, limits_.context));
  if (running() + waiting() >= limits_.slots + limits_.max_waiting) {
    return Error(StatusCode::kResourceExhausted, "the queue is full with {} requests; try again later",
                 running() + waiting());
  }
  const RequestId id = ++last_request_;
  Job job = NewJob(id, std::move(prepared));
  if (job.sequence.trivial()) {
    commands_.notices.push_back({id, {.cached_tokens = 0, .finish = FinishReason::kLength}});
  } else {
    waiting_.emplace(id, std::move(job));
  }
  return id;
}

Job Scheduler::NewJob(RequestId id, PreparedRequest prepared) const {
  Request& request = prepared.request;
  const bool shares = limits_.prefix_cache && request.use_cache && !request.score_prompt;
  const bool speculates = limits_.speculation && request.speculate;
  return {Sequence(id, std::move(request), std::move(prepared.seen), limits_.context), shares, speculates,
          DiskTrail(limits_, std::move(prepared.page_keys))};
}

void Scheduler::Cancel(RequestId id) {
  if (const auto found = running_.find(id); found != running_.end()) Evict(found);
  if (const auto ended = waiting_.extract(id)) placer_.Dismiss(ended.mapped());
}

void Scheduler::Propose(const Proposal& proposal) {
  const auto found = running_.find(proposal.request);
  const auto known = [&](TokenId token) { return token >= 0 && token < limits_.vocabulary; };
  if (found != running_.end() && std::ranges::all_of(proposal.tokens, known))
    found->second.model_drafter.Hear(proposal);
}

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
  if (id != kControl) commands_.notices.push_back({id, {.status = reason}});
  Cancel(id);
}

void Scheduler::Evict(Jobs::iterator entry) {
  placer_.Release(entry->second);
  if (auto order = entry->second.model_drafter.Stop(entry->first)) commands_.drafts.push_back(*std::move(order));
  waiting_.insert(running_.extract(entry));
}

Status Scheduler::Absorb(StepResult result, std::span<const std::chrono::nanoseconds> busy) {
  if (result.epoch != epoch_) return OkStatus();
  if (flights_.empty() || flights_.front().id != result.id) {
    return Invalid("step {} was not the next to end", result.id);
  }
  if (!result.status.ok()) {
    AbsorbFailure(result.status);
    return OkStatus();
  }
  if (!flights_.front().IsAnsweredBy(result, limits_.vocabulary)) {
    return Invalid("the result of step {} is not what the step asked for", result.id);
  }
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  if (!busy.empty()) times_.Observe(flight.load, std::chrono::duration<double>(std::ranges::max(busy)).count());
  AbsorbMisses(flight, result.missed);
  result.segments.resize(flight.parts.size());
  for (size_t i = 0; i < flight.parts.size(); ++i) AbsorbSegment(flight.parts[i], std::move(result.segments[i]), true);
  return OkStatus();
}

Status Scheduler::Absorb(LoopTokens tokens) {
  if (tokens.epoch != epoch_) return OkStatus();
  if (flights_.empty() || flights_.front().id != tokens.id ||
      !flights_.front().IsAnsweredBy(tokens, limits_.vocabulary)) {
    return Invalid("step {} did not ask for these tokens", tokens.id);
  }
  const size_t draws = tokens.sampled.size();
  AbsorbSegment(flights_.front().parts.front(), {.sampled = std::move(tokens.sampled)}, false);
  flights_.front().Advance(draws);
  return OkStatus();
}

void Scheduler::AbsorbSegment(const Flight::Part& part, SegmentResult result, bool is_last) {
  Job* job = Find(part.request, part.attempt);
  if (job == nullptr) return;
  Sequence::Outcome outcome = job->sequence.Absorb(part.tokens.begin, part.tokens.end, std::move(result));
  const bool is_news = outcome.is_news();
  Notice notice{part.request, std::move(outcome.update)};
  const Update& update = notice.update;
  job->confirmed = job->looping ? job->sequence.scheduled() : part.tokens.end;
  job->suspicion.Pass(job->confirmed);
  job->disk.Pass();
  // A draw that fails has moved the state on all the same.
  if (job->looping && (update.finish || (is_last && update.status.ok()))) placer_.EndLoop(*job);
  placer_.AfterResult(*job, outcome.wrong);
  job->model_drafter.Count(static_cast<int>(update.tokens.size()), job->model_drafted ? outcome.accepted : 0);
  const int prompt_size = job->sequence.prompt_size();
  if (notice.last()) Cancel(part.request);
  if (part.request == kControl) return;

  counters_.computed_tokens += outcome.computed;
  counters_.accepted_tokens += outcome.accepted;
  if (update.cached_tokens) {
    counters_.prompt_tokens += prompt_size;
    counters_.cached_tokens += *update.cached_tokens;
  }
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
      if (!settling_) AdmitWaiting();
    } while (AddStep() || StoreNext());
    StopLoop();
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
  for (auto next = waiting_.begin(); next != waiting_.end() && std::ssize(running_) < limits_.slots;) {
    const auto entry = next++;
    const Placer::Admission admission = placer_.Admit(entry->second, running_);
    if (admission == Placer::Admission::kNoRoom) return;
    if (admission == Placer::Admission::kAdmitted) running_.insert(waiting_.extract(entry));
  }
}

// A trial has the pipeline to itself. The others get a step between two, so that their streams do not stand still.
bool Scheduler::AddStep() {
  Job* defendant = Defendant();
  if (!flights_.empty() && (flights_.back().trial || defendant != nullptr)) return false;
  Composer composer(limits_, times_, placer_, running_, static_cast<int>(flights_.size()));
  if (!composer.has_room()) return false;
  Job* looper = Looper();
  const bool trial = defendant != nullptr && !(after_trial_ && composer.has_work());
  auto [step, masks, drafted] = trial               ? std::move(composer).ComposeTrial(*defendant)
                                : looper != nullptr ? std::move(composer).ComposeLoop(*looper)
                                                    : std::move(composer).Compose();
  step.orders = placer_.TakeOrders();
  Flight flight{.load = StepLoad::Of(step), .shallow = step.depth > 0, .trial = trial};
  if (!trial) AddDiskOrders(step, flight);
  if (step.empty()) return false;

  after_trial_ = trial;
  step.epoch = epoch_;
  step.id = flight.id = ++last_step_;
  flight.orders = step.orders;
  for (const Segment& segment : step.segments) {
    Job& job = running_.at(segment.sequence);
    flight.Add(segment, job.sequence.attempt());
    job.last_step = step.id;
    placer_.AfterCut(job);
  }
  if (flight.shallow || flight.loop) flight.load = {};
  counters_.drafted_tokens += drafted;
  flights_.push_back(std::move(flight));
  if (!masks.empty()) commands_.masks.push_back({epoch_, step.id, std::move(masks)});
  commands_.steps.push_back(std::move(step));
  return true;
}

// Every question goes at once, but a step loads for one job only.
void Scheduler::AddDiskOrders(Step& step, Flight& flight) {
  if (!limits_.disk_cache || settling_) return;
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

// The job that has the cluster to itself, if it can loop.
Job* Scheduler::Looper() {
  if (!limits_.gpu_loop || limits_.stages > 1 || settling_ || running_.size() != 1 || !waiting_.empty()) return nullptr;
  Job& job = running_.begin()->second;
  return job.Headroom() > 0 && !job.loading() && job.sequence.MostLoop() > 0 ? &job : nullptr;
}

void Scheduler::StopLoop() {
  if (flights_.empty()) return;
  Flight& flight = flights_.front();
  if (!flight.loop || flight.loop->stopped) return;
  const Flight::Part& part = flight.parts.front();
  if (!settling_ && running_.size() + waiting_.size() == 1 && Find(part.request, part.attempt) != nullptr) return;
  flight.loop->stopped = true;
  commands_.stops.push_back({epoch_, flight.id});
}

void Scheduler::SteerDraftModel() {
  int rank = 0;
  for (auto& [id, job] : running_) {
    if (!job.speculates) continue;
    auto order =
        rank++ < kMostDrafted && !job.looping ? job.model_drafter.Steer(job.sequence) : job.model_drafter.Stop(id);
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
  CARAVAN_CHECK(std::ssize(running_) <= limits_.slots);
  CARAVAN_CHECK(flights_.size() == 1 || std::ranges::none_of(flights_, &Flight::trial));
  CARAVAN_CHECK(std::ssize(flights_) <= limits_.stages + 1);
  CARAVAN_CHECK(!paused_ || (running_.empty() && flights_.empty()));
}

}  // namespace caravan
