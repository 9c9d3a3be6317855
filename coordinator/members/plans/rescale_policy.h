// Decides when a running cluster should change its plan, and which workers the new plan should have.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/members/plans/assigner.h"
#include "coordinator/members/timeouts.h"

namespace caravan::coordinator {

// What `caravan scale` asks for.
struct ScaleRequest {
  uint64_t ticket = 0;
  std::string node;
  int workers = 0;
};

class RescalePolicy {
 public:
  RescalePolicy(const config::ClusterConfig& config, const Timeouts& timeouts, WorkerRegistry& registry,
                const Assigner& assigner)
      : config_(config), timeouts_(timeouts), registry_(registry), assigner_(assigner) {}

  // A worker has joined that a new plan could use.
  void NoteJoin();

  // A worker has asked to leave.
  void NoteLeave() { since_leave_ = {}; }

  // A rescale to these workers has failed. Each failure doubles the time before Propose tries them again.
  void NoteFailure(const WorkerSet& workers);
  void NoteSuccess() { attempts_.clear(); }

  void Elapse(std::chrono::milliseconds time);

  // Whether no worker has joined, or asked to leave, for Timeouts::debounce.
  bool JoinsAreQuiet() const { return since_join_ >= timeouts_.debounce; }
  bool LeavesAreQuiet() const { return since_leave_ >= timeouts_.debounce; }

  // The workers that a plan may count on: the desired ones that are connected, or that `current` has only just lost.
  WorkerSet Candidates(const Assignment& current) const;

  // Returns a new assignment if workers have joined or left, a change is due, and the model fits.
  std::optional<Assignment> Propose(const Assignment& current);

  // Returns the assignment that satisfies a request, which is `current` if nothing need change. The workers that it
  // adds get records in the registry, with their back-offs cleared.
  StatusOr<Assignment> PlanFor(const ScaleRequest& request, const Assignment& current);

  // Call it once `serving` satisfies the request. Of that node's workers, only those in `serving` stay desired.
  void Commit(const ScaleRequest& request, const Assignment& serving);

 private:
  // How the attempts to rescale to one set of workers have gone.
  struct Attempts {
    bool has_no_plan = false;  // holds until another worker joins, which may bring more memory
    int failures = 0;
    std::chrono::milliseconds backoff{0};
  };

  StatusOr<WorkerSet> RequestedWorkers(const ScaleRequest& request, const Assignment& current) const;

  const config::ClusterConfig& config_;
  const Timeouts& timeouts_;
  WorkerRegistry& registry_;
  const Assigner& assigner_;

  std::map<WorkerSet, Attempts> attempts_;
  std::chrono::milliseconds since_join_{0};
  std::chrono::milliseconds since_leave_ = timeouts_.debounce;
};

}  // namespace caravan::coordinator
