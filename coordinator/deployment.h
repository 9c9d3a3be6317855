// Turns a plan into instructions for the workers and for the scheduler.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "base/files/file_header.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/plan.h"
#include "coordinator/schedule/limits.h"
#include "proto/messages.h"

namespace caravan::model {
class Checkpoint;
}  // namespace caravan::model

namespace caravan::coordinator {

// What is the same for every plan of a cluster.
struct Deployment {
  static Deployment Of(const model::Checkpoint& checkpoint, std::vector<FileHeader> headers);

  // Without its headers and ticket. `config` has the worker's node.
  proto::LoadOrder OrderFor(const config::ClusterConfig& config, const plan::PlannedWorker& worker) const;

  // Returns the scheduler's limits, except those that depend on the coordinator's options or the workers' processors.
  schedule::SchedulerLimits LimitsOf(const config::ClusterConfig& config, const plan::Plan& plan) const;

  std::string model;  // for a node that has no path of its own
  uint64_t fingerprint = 0;
  int vocabulary = 0;
  bool recurrent = false;
  std::set<int> routed_layers;
  std::vector<FileHeader> headers;  // for the files that a worker may lack
};

}  // namespace caravan::coordinator
