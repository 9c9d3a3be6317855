// Decides what each step computes. It has no clock, thread, socket or tensor: its driver reports events and then asks
// what to do, and the same events always give the same answers.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/schedule/cache/placer.h"
#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/flight.h"
#include "coordinator/schedule/job.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/loss.h"
#include "coordinator/schedule/prepared_request.h"
#include "coordinator/schedule/step_times.h"
#include "proto/step.h"

namespace caravan {

class Scheduler {
 public:
  // Schedules nothing until it is resumed.
  explicit Scheduler(const SchedulerLimits& limits);

  // Events.
  StatusOr<RequestId> Submit(PreparedRequest prepared);  // fails as Engine::Submit does
  void Cancel(RequestId id);                             // no further notice is made for it
  void Propose(const Proposal& proposal);                // from the draft model
  void Resume();                       // every stage is ready for the current epoch; also calls off Settle
  void FailAll(const Status& reason);  // ends every request

  // The steps in flight are lost, and whatever else `loss` says. Raises the epoch and pauses. What is learned later,
  // such as that a broken link was a death, is told by further calls before Resume.
  void Interrupt(const Loss& loss);

  // Prepares a planned change: brings the running requests to a stop and saves them to disk, if there is one. That
  // takes steps, up to a page of tokens for each stream. The driver goes on as ever until settled(), which it asks
  // after Advance, or until it tires of waiting, and then interrupts.
  void Settle();
  bool settled() const;

  // Between Interrupt and Resume: the stages are those of a new plan, with empty memories. Every request goes on.
  // While there are any, the vocabulary and the context stay as they are.
  void Adopt(const SchedulerLimits& limits);

  // Drops a result of a past epoch, and refuses one that its step did not ask for. `busy` is how long each stage
  // worked on the step. A failed step ends no request at once: it is treated as a Fault.
  Status Absorb(StepResult result, std::span<const std::chrono::nanoseconds> busy = {});
  Status Absorb(LoopTokens tokens);

  // What follows from the events since the last call.
  Commands Advance();

  Epoch epoch() const { return epoch_; }
  int running() const { return static_cast<int>(running_.size() - running_.count(kControl)); }
  int waiting() const { return static_cast<int>(waiting_.size() - waiting_.count(kControl)); }
  int free_pages() const { return placer_.cache().available_pages(); }

  SchedulerCounters counters() const;

  // Aborts unless every page, slot and request is accounted for.
  void CheckInvariants() const;

 private:
  // Who was in some lost steps.
  struct Casualties {
    std::map<RequestId, Stretch> tokens;
    std::set<RequestId> disk_users;
    bool trial = false;
  };

  Job NewJob(RequestId id, PreparedRequest prepared) const;
  Job* Find(RequestId id, uint64_t attempt);
  void Fail(RequestId id, const Status& reason);
  void Evict(Jobs::iterator entry);

  void AbsorbSegment(const Flight::Part& part, SegmentResult result, bool is_last);
  void AbsorbMisses(const Flight& flight, const std::vector<int>& missed);

  void GrowRunning();
  void AdmitWaiting();
  bool AddStep();
  void AddDiskOrders(Step& step, Flight& flight);
  Job* Looper();
  void StopLoop();
  void SteerDraftModel();

  // In recovery.cc.
  void AbsorbFailure(const Status& failure);
  void Count(const Flight& flight, Casualties& casualties);
  void StartOver();
  void Blame(const Casualties& casualties, const Fault& fault);
  Job* Defendant();
  bool StoreNext();

  SchedulerLimits limits_;
  Placer placer_;
  StepTimes times_;
  Jobs running_;  // each holds a slot, and after Advance the pages for all its known tokens
  Jobs waiting_;
  std::deque<Flight> flights_;
  Commands commands_;
  Epoch epoch_ = 1;
  bool paused_ = true;
  bool settling_ = false;
  bool after_trial_ = false;
  std::optional<Casualties> unexplained_;  // of this pause, until a fault is blamed on them
  RequestId last_request_ = 0;
  uint64_t last_step_ = 0;
  SchedulerCounters counters_;
};

}  // namespace caravan
