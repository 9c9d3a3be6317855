// Turns a plan into instructions for the workers and for the scheduler.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file_header.h"
#include "base/machine.h"
#include "coordinator/cluster_config.h"
#include "coordinator/plan.h"
#include "coordinator/schedule/limits.h"
#include "proto/messages.h"

namespace caravan {

class Checkpoint;

// It keeps what it needs of its arguments, which are the same for every plan of a cluster.
class Deployment {
 public:
  // `headers` are for the files that a worker may lack.
  Deployment(ClusterConfig config, const Checkpoint& checkpoint, std::vector<FileHeader> headers);

  // For plan.workers[worker].
  LoadOrder OrderFor(const Plan& plan, size_t worker) const;

  // All but what depends on the coordinator's options.
  SchedulerLimits LimitsOf(const Plan& plan) const;

  // Whether another process may take the place of a worker that is lost.
  bool IsReplaceable(const PlannedWorker& worker) const { return NodeOf(config_, worker).launch == Launch::kExternal; }

 private:
  ClusterConfig config_;
  Machine machine_ = ProbeMachine();
  std::string model_;
  uint64_t fingerprint_;
  int vocabulary_;
  bool recurrent_;
  std::vector<FileHeader> headers_;
};

}  // namespace caravan
