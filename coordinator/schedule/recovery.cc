// The scheduler's answers to lost steps, lost workers and planned changes.
#include <algorithm>
#include <climits>
#include <utility>

#include "coordinator/schedule/scheduler.h"

namespace caravan {
namespace {

// The control computes this many tokens before the second trial, and four times as many before the third. So something
// that ends workers at a steady pace, or a steady time after each recovery, hits the control.
constexpr int kControlTokens = 16;

// A loop reports its tokens about as fast as it draws them, so a fault is near the last that it reported.
constexpr int kLoopLead = 64;

// A death is the request's fault, so that a client does not send it again.
Status Verdict(const Fault& fault, int trials, int position) {
  const bool kills = fault.kind == Fault::Kind::kDeath;
  return Error(kills ? StatusCode::kInvalidArgument : StatusCode::kInternal,
               "this request {} each of the {} times that it ran alone from its token {}, and is not tried again: {}",
               kills ? "brought down a worker" : "made a step fail", trials, position, fault.message);
}

}  // namespace

void Scheduler::Interrupt(const Loss& loss) {
  ++epoch_;
  settling_ = false;
  if (!std::exchange(paused_, true)) {
    unexplained_ = Casualties();
    for (const Flight& flight : flights_) Count(flight, *unexplained_);
    StartOver();
    flights_.clear();
  }
  if (loss.stage) placer_.Forget(*loss.stage, waiting_);
  if (loss.fault && unexplained_) {
    Blame(*unexplained_, *loss.fault);
    unexplained_.reset();
  }
}

void Scheduler::Resume() {
  paused_ = settling_ = false;
  unexplained_.reset();
  for (auto& [id, job] : running_) job.hold = INT_MAX;
}

// The steps behind it still run, on pages that it should have written, so they count as lost too.
void Scheduler::AbsorbFailure(const Status& failure) {
  Casualties casualties;
  Count(flights_.front(), casualties);
  StartOver();
  flights_.pop_front();
  Blame(casualties, {Fault::Kind::kFailedStep, 0, std::string(Message(failure))});
}

void Scheduler::Count(const Flight& flight, Casualties& casualties) {
  for (const Flight::Part& part : flight.parts) {
    if (Find(part.request, part.attempt) == nullptr) continue;
    Stretch& tokens = casualties.tokens.try_emplace(part.request, part.tokens).first->second;
    tokens.end = flight.loop ? std::min(part.tokens.end, part.tokens.begin + kLoopLead) : part.tokens.end;
  }
  for (const Flight::DiskPart& part : flight.disk_parts) casualties.disk_users.insert(part.request);
  casualties.trial = flight.trial;
}

// Every job is placed anew, and finds in the cache what the steps before those in flight have computed for it.
void Scheduler::StartOver() {
  while (!running_.empty()) Evict(running_.begin());
  for (auto& [id, job] : waiting_) {
    job.sequence.GoBack(0);
    job.disk.Reset();
  }
  Writes writes;
  for (const Flight& flight : flights_) flight.AddTo(writes);
  placer_.Spoil(std::move(writes));
  after_trial_ = false;
}

// Follows StartOver.
void Scheduler::Blame(const Casualties& casualties, const Fault& fault) {
  Cancel(kControl);
  int failed_trials = 0;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    auto& [id, job] = *next++;
    if (casualties.disk_users.contains(id)) job.disk.Strike();
    if (!casualties.trial) job.suspicion.Doubt();
    if (const auto found = casualties.tokens.find(id); found != casualties.tokens.end()) {
      if (casualties.trial) {
        job.suspicion.FailTrial(found->second, fault.stage);
      } else {
        job.suspicion.Strike(found->second);
      }
      if (job.suspicion.guilty()) {
        Fail(id, Verdict(fault, job.suspicion.failed_trials(), found->second.begin));
        continue;
      }
    }
    failed_trials = std::max(failed_trials, job.suspicion.failed_trials());
  }
  if (failed_trials == 0 || fault.kind != Fault::Kind::kDeath) return;
  const Request control{.prompt = {0},
                        .max_new_tokens = kControlTokens << (2 * (failed_trials - 1)),
                        .use_cache = false,
                        .speculate = false};
  waiting_.emplace(kControl, NewJob(kControl, control));
}

// The oldest job that waits for a trial.
Job* Scheduler::Defendant() {
  if (settling_ || running_.contains(kControl) || waiting_.contains(kControl)) return nullptr;
  for (auto& [id, job] : running_) {
    if (!job.loading() && job.sequence.ready() > 0 && job.suspicion.Slice(job.sequence.scheduled()) > 0) return &job;
  }
  return nullptr;
}

void Scheduler::Settle() {
  if (paused_ || std::exchange(settling_, true)) return;
  for (auto& [id, job] : running_) placer_.Hold(job);
}

bool Scheduler::settled() const { return paused_ || (settling_ && running_.empty() && flights_.empty()); }

// Once nothing can go on. A step stores one job, so that none waits long for the disk.
bool Scheduler::StoreNext() {
  if (!settling_ || !flights_.empty() || running_.empty()) return false;
  placer_.Store(running_.begin()->second);
  Evict(running_.begin());
  return true;
}

}  // namespace caravan
