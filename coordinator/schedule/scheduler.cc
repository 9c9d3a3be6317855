#include "coordinator/schedule/scheduler.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/schedule/batch/batch_builder.h"
#include "coordinator/schedule/request_check.h"

namespace caravan::schedule {
namespace {

// A decode loop reports tokens about as fast as it samples them, so a fault lies within this many of the last report.
constexpr int kMaxUnreportedLoopTokens = 64;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), pages_(limits) { Adopt(limits); }

// ---- Requests.

StatusOr<coordinator::RequestId> Scheduler::Submit(PreparedRequest prepared) {
  RETURN_IF_ERROR(CheckRequest(prepared.request, limits_.vocabulary, limits_.context));
  if (running() + waiting() >= limits_.slots + limits_.max_waiting) {
    return Error(StatusCode::kResourceExhausted, "the queue is full with {} requests; try again later",
                 running() + waiting());
  }
  Enqueue(++last_request_, std::move(prepared));
  return last_request_;
}

void Scheduler::Enqueue(coordinator::RequestId id, PreparedRequest prepared) {
  coordinator::Request& request = prepared.request;
  const bool shares_cache = limits_.prefix_cache && request.use_cache && !request.score_prompt;
  const bool speculates = limits_.speculation && request.speculate;
  const CacheScope scope = shares_cache ? CacheScope::Shared() : CacheScope::PrivateTo(id);
  Sequence sequence(id, std::move(request), std::move(prepared.seen), scope, limits_.context);
  if (sequence.needs_no_step()) {
    commands_.notices.push_back({id, {.cached_tokens = 0, .finish = coordinator::FinishReason::kLength}});
    return;
  }
  waiting_.emplace(id, std::move(sequence));
  pages_.AddRequest(id, std::move(prepared.page_keys));
  isolator_.AddRequest(id);
  if (speculates) speculator_.AddRequest(id);
}

void Scheduler::Cancel(coordinator::RequestId id) {
  if (const auto found = running_.find(id); found != running_.end()) Preempt(found->second);
  if (waiting_.erase(id) == 0) return;
  pages_.RemoveRequest(id);
  isolator_.RemoveRequest(id);
  speculator_.RemoveRequest(id);
}

void Scheduler::Fail(coordinator::RequestId id, const Status& reason) {
  if (id != kCanaryId) commands_.notices.push_back({id, {.status = reason}});
  Cancel(id);
}

void Scheduler::FailAll(const Status& reason) {
  CARAVAN_CHECK(!reason.ok());
  while (!running_.empty()) Preempt(running_.begin()->second);
  while (!waiting_.empty()) Fail(waiting_.begin()->first, reason);
}

// Moves a running sequence back to the queue. What it has computed stays in the prefix cache until it is evicted.
void Scheduler::Preempt(Sequence& sequence) {
  sequence.Rewind(pages_.RollBack(sequence, sequence.length()));
  pages_.Free(sequence);
  sequence.Rewind(0);
  speculator_.StopDraftModel(sequence.id(), commands_.drafts);
  waiting_.insert(running_.extract(sequence.id()));
}

// Returns null if the request has ended, or has been rewound since that attempt.
Sequence* Scheduler::Find(coordinator::RequestId id, uint64_t attempt) {
  for (Sequences* sequences : {&running_, &waiting_}) {
    const auto found = sequences->find(id);
    if (found != sequences->end() && found->second.attempt() == attempt) return &found->second;
  }
  return nullptr;
}

// ---- Results.

void Scheduler::Propose(const Proposal& proposal) {
  const auto is_valid = [&](TokenId token) { return token >= 0 && token < limits_.vocabulary; };
  if (std::ranges::all_of(proposal.tokens, is_valid)) speculator_.OnDraftModelTokens(proposal);
}

Status Scheduler::OnResult(proto::StepResult result, std::span<const std::chrono::nanoseconds> busy) {
  if (result.epoch != epoch_) return OkStatus();
  if (in_flight_.empty() || in_flight_.front().id != result.id) {
    return Invalid("step {} was not the next to end", result.id);
  }
  if (!result.status.ok()) {
    OnStepFailed(result.status);
    return OkStatus();
  }
  if (!in_flight_.front().Matches(result, limits_.vocabulary)) {
    return Invalid("the result of step {} is not what the step asked for", result.id);
  }
  const InFlightStep step = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (!busy.empty()) step_times_.Observe(step.features, std::chrono::duration<double>(std::ranges::max(busy)).count());
  ApplyDiskResults(step, result);
  result.segments.resize(step.segments.size());  // A step that skips the last stage reports none.
  for (size_t i = 0; i < step.segments.size(); ++i) {
    ApplySegmentResult(step.segments[i], std::move(result.segments[i]), step.loop.has_value(), /*is_final=*/true);
  }
  return OkStatus();
}

Status Scheduler::OnResult(proto::LoopTokens tokens) {
  if (tokens.epoch != epoch_) return OkStatus();
  if (in_flight_.empty() || in_flight_.front().id != tokens.id ||
      !in_flight_.front().Matches(tokens, limits_.vocabulary)) {
    return Invalid("step {} did not ask for these tokens", tokens.id);
  }
  InFlightStep& step = in_flight_.front();
  const size_t num_tokens = tokens.sampled.size();
  ApplySegmentResult(step.segments.front(), {.sampled = std::move(tokens.sampled)}, /*in_loop=*/true,
                     /*is_final=*/false);
  step.AdvanceLoop(num_tokens);
  return OkStatus();
}

void Scheduler::ApplySegmentResult(const InFlightStep::SegmentInfo& segment, proto::SegmentResult result, bool in_loop,
                                   bool is_final) {
  const coordinator::RequestId id = segment.request;
  Sequence* sequence = Find(id, segment.attempt);
  if (sequence == nullptr) return;
  Sequence::Progress progress = sequence->ApplyResult(segment.tokens.begin, segment.tokens.end, std::move(result));
  const bool has_update = progress.has_update();
  Notice notice{id, std::move(progress.update)};
  const coordinator::Update& update = notice.update;

  const int num_computed = in_loop ? sequence->num_scheduled() : segment.tokens.end;
  // After a failed sample the recurrent state is ahead of the known tokens. Leaving the loop open discards that state.
  if (in_loop && (update.finish || (is_final && update.status.ok()))) pages_.EndLoop(*sequence);
  if (progress.rejected_at) sequence->Rewind(pages_.RollBack(*sequence, *progress.rejected_at));
  pages_.OnResult(*sequence, num_computed);
  isolator_.OnProgress(id, num_computed);
  speculator_.OnTokens(id, static_cast<int>(update.tokens.size()), progress.num_accepted);

  const int prompt_size = sequence->prompt_size();
  if (notice.last()) Cancel(id);
  if (id == kCanaryId) return;
  counters_.computed_tokens += progress.num_prefilled;
  counters_.accepted_tokens += progress.num_accepted;
  if (update.cached_tokens) {
    counters_.prompt_tokens += prompt_size;
    counters_.cached_tokens += *update.cached_tokens;
  }
  if (has_update) commands_.notices.push_back(std::move(notice));
}

void Scheduler::ApplyDiskResults(const InFlightStep& step, const proto::StepResult& result) {
  for (const InFlightStep::DiskReads& reads : step.disk_reads) {
    Sequence* sequence = Find(reads.request, reads.attempt);
    if (sequence == nullptr) continue;
    const DiskCacheClient::LoadResult load = pages_.OnDiskResult(reads.request, InFlightStep::Misses(reads, result));
    if (const int num_tokens = load.num_pages * kPageTokens; num_tokens > 0) {
      sequence->SkipCached(std::vector(num_tokens, TokenOrigin::kLoaded));
      pages_.OnLoaded(*sequence);
      counters_.loaded_tokens += num_tokens;
    }
    if (load.failed) Preempt(*sequence);
  }
}

// ---- Scheduling.

Commands Scheduler::Advance() {
  if (!paused_) {
    GrowOrPreempt();
    // Admission is tried again after each step, which may have scheduled a prefix that a waiting sequence shares.
    do {
      if (!draining_) AdmitWaiting();
    } while (ScheduleStep() || FlushNextDrained());
    StopLoopIfNeeded();
    if (limits_.draft_model) speculator_.UpdateDraftModel(running_, LoopingSequence(), commands_.drafts);
  }
  return std::exchange(commands_, {});
}

// The youngest sequences are preempted first. The oldest can therefore have every page, and always finishes.
void Scheduler::GrowOrPreempt() {
  for (const auto& [id, sequence] : running_) {
    while (!pages_.Grow(sequence)) {
      Sequence& youngest = running_.rbegin()->second;
      Preempt(youngest);
      ++counters_.preemptions;
      if (&youngest == &sequence) return;
    }
  }
}

// A deferred sequence may be overtaken, but one that waits for pages may not, or it could starve.
void Scheduler::AdmitWaiting() {
  for (auto next = waiting_.begin(); next != waiting_.end() && std::ssize(running_) < limits_.slots;) {
    const auto entry = next++;
    const PageManager::Admission admission = pages_.Admit(entry->second, running_);
    if (admission.outcome == PageManager::Admission::kNoPages) return;
    if (admission.outcome == PageManager::Admission::kDeferred) continue;
    entry->second.SkipCached(admission.cached);
    running_.insert(waiting_.extract(entry));
  }
}

// An isolated step has the pipeline to itself. Such steps alternate with ordinary ones, so that the other requests keep
// going, and there are none while a canary is under way.
bool Scheduler::ScheduleStep() {
  BatchBuilder builder(limits_, step_times_, running_, isolator_, pages_, speculator_, std::ssize(in_flight_));
  const bool has_canary = running_.contains(kCanaryId) || waiting_.contains(kCanaryId);
  const Sequence* suspect = draining_ || has_canary ? nullptr : builder.OldestSuspect();
  if (!in_flight_.empty() && (in_flight_.back().isolated || suspect != nullptr)) return false;
  if (builder.PipelineIsFull()) return false;
  if (suspect != nullptr && !(last_step_was_isolated_ && builder.HasOrdinaryWork())) {
    return SendStep(builder.BuildIsolated(*suspect), /*isolated=*/true);
  }
  const bool may_loop = limits_.gpu_loop && limits_.stages == 1 && HasLoneRequest();
  return SendStep(builder.Build(may_loop), /*isolated=*/false);
}

// Makes a step of the batch and of any cache orders that are due. Returns false if there is neither.
bool Scheduler::SendStep(std::span<const SegmentPlan> batch, bool isolated) {
  proto::Step step{.epoch = epoch_, .id = last_step_ + 1, .orders = pages_.TakeOrders()};
  InFlightStep in_flight{.id = step.id, .isolated = isolated};
  std::vector<ConstraintState> masks;
  step.segments.reserve(batch.size());
  in_flight.segments.reserve(batch.size());
  for (const SegmentPlan& plan : batch) {
    Sequence& sequence = running_.at(plan.request);
    proto::Segment& segment = step.segments.emplace_back(sequence.ScheduleSegment(plan, step.id, masks));
    pages_.FillPageTable(sequence, segment);
    // The later stages can be skipped only if every segment allows it.
    if (step.segments.size() == 1 || step.depth > 0) step.depth = pages_.ReplayDepth(sequence, segment);
    pages_.OnScheduled(sequence);
    in_flight.AddSegment(segment, sequence.attempt());
    counters_.drafted_tokens += std::ssize(plan.drafts);
  }
  in_flight.skips_last_stage = step.depth > 0;
  if (!in_flight.skips_last_stage && !in_flight.loop) in_flight.features = StepFeatures::Of(step);
  if (limits_.disk_cache && !draining_ && !isolated) AddDiskReads(step, in_flight);
  if (step.empty()) return false;

  last_step_ = step.id;
  last_step_was_isolated_ = isolated;
  in_flight.orders = step.orders;
  in_flight_.push_back(std::move(in_flight));
  if (!masks.empty()) commands_.masks.push_back({epoch_, step.id, std::move(masks)});
  commands_.steps.push_back(std::move(step));
  return true;
}

// A step carries the lookups of all waiting sequences, but the loads of only one running sequence.
void Scheduler::AddDiskReads(proto::Step& step, InFlightStep& in_flight) {
  const auto add_reads = [&](const Sequence& sequence) {
    const std::vector<proto::CacheOrder> orders = pages_.NextDiskReads(sequence);
    if (orders.empty()) return false;
    const size_t begin = step.orders.size();
    step.orders.insert(step.orders.end(), orders.begin(), orders.end());
    in_flight.disk_reads.push_back({sequence.id(), sequence.attempt(), begin, step.orders.size()});
    return true;
  };
  for (const auto& [id, sequence] : waiting_) add_reads(sequence);
  for (const auto& [id, sequence] : running_) {
    if (!add_reads(sequence)) continue;
    in_flight.features = {};  // The step's duration will include the loads.
    return;
  }
}

// Returns the sequence whose decode loop is in flight, if any.
const Sequence* Scheduler::LoopingSequence() {
  if (in_flight_.empty() || !in_flight_.front().loop) return nullptr;
  const InFlightStep::SegmentInfo& segment = in_flight_.front().segments.front();
  return Find(segment.request, segment.attempt);
}

// A decode loop keeps the worker to itself, so it must stop once its request has ended or anything else needs a step.
void Scheduler::StopLoopIfNeeded() {
  if (in_flight_.empty()) return;
  InFlightStep& step = in_flight_.front();
  if (!step.loop || step.loop->stop_sent || (HasLoneRequest() && LoopingSequence() != nullptr)) return;
  step.loop->stop_sent = true;
  commands_.stops.push_back({epoch_, step.id});
}

// ---- Draining and new plans.

void Scheduler::Drain() {
  if (paused_ || std::exchange(draining_, true)) return;
  for (const auto& [id, sequence] : running_) pages_.StartDrain(sequence);
}

// Once every sequence has stopped, they are saved one to a step, so that no step waits long for the disks.
bool Scheduler::FlushNextDrained() {
  if (!draining_ || !in_flight_.empty() || running_.empty()) return false;
  Sequence& sequence = running_.begin()->second;
  pages_.Flush(sequence);
  Preempt(sequence);
  return true;
}

void Scheduler::Adopt(const SchedulerLimits& limits) {
  CARAVAN_CHECK(limits.pages >= CeilDiv(limits.context, kPageTokens));
  CARAVAN_CHECK(limits.stages > 0 && limits.slots > 0 && limits.step_tokens >= limits.slots && limits.spare_slots >= 0);
  CARAVAN_CHECK(limits.checkpoint_tokens > 0 && limits.checkpoint_tokens % kPageTokens == 0);
  CARAVAN_CHECK(paused_ && (waiting_.empty() || limits.context == limits_.context));
  limits_ = limits;
  step_times_ = {};
  pages_.Reconfigure(limits, waiting_);
}

void Scheduler::Resume() {
  paused_ = draining_ = false;
  unattributed_.reset();
  pages_.CancelDrain();
}

// ---- Recovery.

void Scheduler::Interrupt(const Loss& loss) {
  ++epoch_;
  draining_ = false;
  if (!std::exchange(paused_, true)) {
    unattributed_ = LostWork();
    for (const InFlightStep& step : in_flight_) CollectLostWork(step, *unattributed_);
    RequeueAll();
    in_flight_.clear();
  }
  if (loss.stage) pages_.OnStageLost(*loss.stage, waiting_);
  if (loss.fault && unattributed_) {
    AttributeFault(*unattributed_, *loss.fault);
    unattributed_.reset();
  }
}

// The steps behind a failed one still run, but on pages that it should have written, so their work is discarded too.
void Scheduler::OnStepFailed(const Status& failure) {
  LostWork lost;
  CollectLostWork(in_flight_.front(), lost);
  RequeueAll();
  in_flight_.pop_front();
  AttributeFault(lost, {Fault::Kind::kFailedStep, 0, std::string(Message(failure))});
}

void Scheduler::CollectLostWork(const InFlightStep& step, LostWork& lost) {
  for (const InFlightStep::SegmentInfo& segment : step.segments) {
    if (Find(segment.request, segment.attempt) == nullptr) continue;
    TokenRange& tokens = lost.tokens.try_emplace(segment.request, segment.tokens).first->second;
    tokens.end = segment.tokens.end;
    if (step.loop) tokens.end = std::min(tokens.end, segment.tokens.begin + kMaxUnreportedLoopTokens);
  }
  for (const InFlightStep::DiskReads& reads : step.disk_reads) lost.disk_readers.insert(reads.request);
  lost.isolated = step.isolated;
}

// Preempts every sequence and invalidates what the in-flight steps write. When a sequence is admitted again, it finds
// the work of all earlier steps in the prefix cache.
void Scheduler::RequeueAll() {
  while (!running_.empty()) Preempt(running_.begin()->second);
  for (auto& [id, sequence] : waiting_) sequence.Rewind(0);  // The results of its disk lookups are void as well.
  WriteSet writes;
  for (const InFlightStep& step : in_flight_) step.CollectWrites(writes);
  pages_.OnStepsLost(std::move(writes));
  last_step_was_isolated_ = false;
}

// Must follow RequeueAll.
void Scheduler::AttributeFault(const LostWork& lost, const Fault& fault) {
  Cancel(kCanaryId);
  for (const coordinator::RequestId id : lost.disk_readers) {
    if (waiting_.contains(id)) pages_.OnDiskFault(id);
  }
  for (const auto& [id, error] : isolator_.OnFault(lost, fault)) Fail(id, error);
  if (std::optional<coordinator::Request> canary = isolator_.CanaryAfter(fault)) Enqueue(kCanaryId, *std::move(canary));
}

// ---- Inspection.

SchedulerCounters Scheduler::counters() const {
  SchedulerCounters counters = counters_;
  counters.cached_pages = pages_.cache().num_evictable_pages();
  counters.snapshots = pages_.cache().num_snapshots();
  return counters;
}

void Scheduler::CheckInvariants() const {
  pages_.CheckInvariants(running_, waiting_);
  for (const auto& [id, sequence] : running_) CARAVAN_CHECK(sequence.num_scheduled() <= sequence.max_length());
  for (const auto& [id, sequence] : waiting_)
    CARAVAN_CHECK(sequence.num_scheduled() == 0 && sequence.num_pending() > 0);
  CARAVAN_CHECK(std::ssize(running_) <= limits_.slots);
  CARAVAN_CHECK(in_flight_.size() == 1 || std::ranges::none_of(in_flight_, &InFlightStep::isolated));
  CARAVAN_CHECK(std::ssize(in_flight_) <= limits_.stages + 1);
  CARAVAN_CHECK(!paused_ || (running_.empty() && in_flight_.empty()));
}

}  // namespace caravan::schedule
