// Takes a running cluster from one plan to the next, one rescale at a time, and rolls back one that fails.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "coordinator/members/active_pipeline.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/rescale_policy.h"
#include "coordinator/members/plans/weight_loader.h"

namespace caravan::coordinator {

class Rescaler {
 public:
  Rescaler(const Timeouts& timeouts, SupervisorClient& client, WorkerRegistry& registry, const Lifecycle& lifecycle,
           ActivePipeline& pipeline, RescalePolicy& policy);

  // Whether no rescale is under way or waits for ConfirmApplied.
  bool idle() const { return !rescale_ && !applied_; }
  bool preparing() const { return IsAt(Step::kPreparing); }
  bool switching() const { return IsAt(Step::kSwitching); }

  // The assignment that workers should prepare for while the current one still serves, or null.
  const Assignment* upcoming() const { return rescale_ && !switching() ? &rescale_->to : nullptr; }

  // Such as "adding left-1", or empty if no rescale is under way.
  std::string Describe() const { return rescale_ ? rescale_->description : ""; }

  void Enqueue(ScaleRequest request) { queue_.push_back(std::move(request)); }

  // Continues the rescale that is under way, or begins one that was requested or that the policy proposes.
  void Advance(std::chrono::milliseconds time);

  // Call it when the workers have linked while it is switching.
  void Complete();

  // Tells the client that its request has succeeded. Call it once the processes that were scaled away have exited.
  void ConfirmApplied();

  // Gives up the rescale that is under way, and keeps or restores the old plan.
  void RollBack(const Status& reason);

  // These roll back if the order that failed was for the new plan. OnFetchFailure returns whether it did.
  bool OnFetchFailure(const WorkerId& id, const LoadFailure& failure);
  void OnLoadFailure(const WorkerId& id, const LoadFailure& failure);

  // Ends every request when the cluster stops. One whose plan already serves still succeeds.
  void FailAll(const Status& reason);

 private:
  enum class Step {
    kPreparing,  // the old plan serves, while workers start, download and perhaps load
    kDraining,   // the running requests come to a stop
    kSwitching,  // the new plan is the current one, but does not serve yet
  };

  struct Rescale {
    Assignment from;
    Assignment to;
    std::optional<ScaleRequest> request;  // none if the policy proposed it
    WorkerSet candidates;                 // RescalePolicy::Candidates when it began
    std::string description;
    Step step = Step::kPreparing;
    std::chrono::milliseconds waited{0};  // in this step, without progress
  };

  bool IsAt(Step step) const { return rescale_ && rescale_->step == step; }
  void BeginNext();
  void Begin(Assignment to, std::optional<ScaleRequest> request);
  void Continue(std::chrono::milliseconds time);
  Status CheckFeasible() const;
  void Switch();
  void Apply(const ScaleRequest& request);
  void End();

  const Timeouts& timeouts_;
  SupervisorClient& client_;
  WorkerRegistry& registry_;
  const Lifecycle& lifecycle_;
  ActivePipeline& pipeline_;
  RescalePolicy& policy_;

  std::deque<ScaleRequest> queue_;
  std::optional<Rescale> rescale_;
  std::optional<uint64_t> applied_;  // the ticket of the request that waits for ConfirmApplied
};

}  // namespace caravan::coordinator
