// Decides what each step computes. It has no clock, thread, socket or tensor: its driver reports events and then asks
// what to do, and the same events always give the same answers.
//
// Every stage runs steps in the order in which they were scheduled. So a prompt's next chunk need not wait for the one
// before it, and a page or slot can go to another sequence at once: the steps that still use it are ahead on every
// stage.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/id_pool.h"
#include "coordinator/schedule/limits.h"
#include "coordinator/schedule/sequence.h"
#include "proto/step.h"

namespace caravan {

// How many tokens a step should take when prompts of `prompt_tokens` in all are being read.
int ChunkTokens(const SchedulerLimits& limits, int64_t prompt_tokens);

class Scheduler {
 public:
  // Schedules nothing until it is resumed.
  explicit Scheduler(const SchedulerLimits& limits);

  // Events.
  StatusOr<RequestId> Submit(Request request);  // fails as Engine::Submit does
  void Cancel(RequestId id);                    // no further notice is made for it
  // Drops a result of a past epoch, and refuses one that its step did not ask for. `busy` is how long each stage
  // worked on the step.
  Status Absorb(StepResult result, std::span<const std::chrono::nanoseconds> busy = {});
  void Propose(const Proposal& /*proposal*/) {}
  void Interrupt();                    // the steps in flight and the caches are lost; raises the epoch and pauses
  void Resume();                       // every stage is ready for the current epoch
  void FailAll(const Status& reason);  // ends every request

  // What follows from the events since the last call.
  Commands Advance();

  Epoch epoch() const { return epoch_; }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int free_pages() const { return pages_.available(); }
  int64_t preemptions() const { return preemptions_; }
  SchedulerCounters counters() const { return {.preemptions = preemptions_}; }

  // Aborts unless every page, slot and request is accounted for.
  void CheckInvariants() const;

 private:
  // Ids rise, so these are in order of age. Every running sequence is older than every waiting one.
  using Sequences = std::map<RequestId, Sequence>;

  // What a step in flight asked for.
  struct Flight {
    struct Part {
      RequestId request = 0;
      int position = 0;
      size_t targets = 0;
      bool sample = false;
    };
    uint64_t id = 0;
    std::vector<Part> parts;
  };

  Sequence* Find(RequestId id);
  void Release(Sequence& sequence);
  void EvictYoungest();
  void GrowRunning();
  void AdmitWaiting();

  std::optional<Step> NextStep();
  void AddStreams(Step& step, std::vector<Sequence*> streams) const;
  void AddChunks(Step& step, std::vector<Sequence*> readers) const;
  Status CheckResult(const StepResult& result) const;

  SchedulerLimits limits_;
  IdPool pages_;
  IdPool slots_;
  Sequences running_;  // each holds a slot, and after Advance the pages for all its known tokens
  Sequences waiting_;
  std::deque<Flight> flights_;
  std::vector<Notice> notices_;
  Epoch epoch_ = 1;
  bool paused_ = true;
  RequestId last_request_ = 0;
  uint64_t last_step_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace caravan
