// Decides what each step computes. It is a pure state machine, with no clock, thread, socket or tensor: its driver
// reports events and then asks what to do, and the same events always give the same commands.
//
// Each part of a request's state has one owner, and the others can only read it:
//
//   Scheduler      the Sequence: its tokens and progress, and whether it is running or waiting
//   PageManager    its pages, its recurrent state, and its use of the disk cache
//   Speculator     its drafters
//   FaultIsolator  the faults that it was in flight at
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/schedule/batch/step_time_model.h"
#include "coordinator/schedule/cache/page_manager.h"
#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/draft/speculator.h"
#include "coordinator/schedule/fault_isolator.h"
#include "coordinator/schedule/in_flight_step.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/loss.h"
#include "coordinator/schedule/prepared_request.h"
#include "coordinator/schedule/sequence.h"
#include "proto/step.h"

namespace caravan::schedule {

class Scheduler {
 public:
  // A new scheduler is paused: it accepts requests, but schedules nothing until Resume.
  explicit Scheduler(const SchedulerLimits& limits);

  // Queues a request. Fails as Engine::Submit does.
  StatusOr<coordinator::RequestId> Submit(PreparedRequest prepared);

  // Ends a request, if it has not ended. No further update is made for it.
  void Cancel(coordinator::RequestId id);

  // Ends every request with this error.
  void FailAll(const Status& reason);

  // Takes tokens from the draft model.
  void Propose(const Proposal& proposal);

  // These ignore a result of a past epoch, and refuse one that its step did not ask for. `busy` is how long each stage
  // worked on the step. A failed step ends no request at once; it is treated as a Fault.
  Status OnResult(proto::StepResult result, std::span<const std::chrono::nanoseconds> busy = {});
  Status OnResult(proto::LoopTokens tokens);

  // Schedules as many steps as the pipeline can take, and returns all commands that have arisen since the last call.
  Commands Advance();

  // Reports that the in-flight steps are lost, with whatever else `loss` says. This raises the epoch and pauses. What
  // is learned later, such as that a broken connection was a worker's death, is reported by further calls before
  // Resume.
  void Interrupt(const Loss& loss);

  // Switches to the stages of a new plan, whose caches are empty. Call it between Interrupt and Resume. Every request
  // continues, so the vocabulary and the context must stay the same while there are any.
  void Adopt(const SchedulerLimits& limits);

  // Reports that every stage is ready for the current epoch. This also cancels a drain.
  void Resume();

  // Starts a drain before a planned change: the running requests are brought to a stop and saved to the disk cache, if
  // there is one. That takes steps, up to a page of tokens for each sequence. The driver carries on as usual, asks
  // drained() after each Advance, and calls Interrupt once that is true or it has waited long enough.
  void Drain();
  bool drained() const { return paused_ || (draining_ && running_.empty() && in_flight_.empty()); }

  proto::Epoch epoch() const { return epoch_; }
  int running() const { return static_cast<int>(running_.size() - running_.count(kCanaryId)); }
  int waiting() const { return static_cast<int>(waiting_.size() - waiting_.count(kCanaryId)); }
  int free_pages() const { return pages_.cache().num_available_pages(); }
  SchedulerCounters counters() const;

  // Aborts unless every page, slot and request is accounted for.
  void CheckInvariants() const;

 private:
  // Requests.
  void Enqueue(coordinator::RequestId id, PreparedRequest prepared);
  void Fail(coordinator::RequestId id, const Status& reason);
  void Preempt(Sequence& sequence);
  Sequence* Find(coordinator::RequestId id, uint64_t attempt);

  // Results.
  void ApplySegmentResult(const InFlightStep::SegmentInfo& segment, proto::SegmentResult result, bool in_loop,
                          bool is_final);
  void ApplyDiskResults(const InFlightStep& step, const proto::StepResult& result);

  // Scheduling.
  void GrowOrPreempt();
  void AdmitWaiting();
  bool ScheduleStep();
  bool SendStep(std::span<const SegmentPlan> batch, bool isolated);
  void AddDiskReads(proto::Step& step, InFlightStep& in_flight);
  bool FlushNextDrained();
  bool HasLoneRequest() const { return !draining_ && running_.size() + waiting_.size() == 1; }
  const Sequence* LoopingSequence();
  void StopLoopIfNeeded();

  // Recovery.
  void OnStepFailed(const Status& failure);
  void CollectLostWork(const InFlightStep& step, LostWork& lost);
  void RequeueAll();
  void AttributeFault(const LostWork& lost, const Fault& fault);

  SchedulerLimits limits_;
  Sequences running_;  // each has a slot, and after Advance also pages for all its known tokens
  Sequences waiting_;
  PageManager pages_;
  Speculator speculator_;
  FaultIsolator isolator_;
  StepTimeModel step_times_;
  std::deque<InFlightStep> in_flight_;
  Commands commands_;

  proto::Epoch epoch_ = 1;
  bool paused_ = true;
  bool draining_ = false;
  bool last_step_was_isolated_ = false;
  std::optional<LostWork> unattributed_;  // what this pause lost, until a fault is reported for it
  coordinator::RequestId last_request_ = 0;
  uint64_t last_step_ = 0;
  SchedulerCounters counters_;
};

}  // namespace caravan::schedule
