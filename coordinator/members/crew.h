// What a coordinator, which decides who is wanted, asks of whoever knows the machines and starts processes on them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/net/link_speed.h"
#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/plan.h"

namespace caravan {

// The nodes that a plan is to be made for.
struct Muster {
  // The cluster's, with some nodes left out, others' `workers` changed, and each pool replaced by its members.
  ClusterConfig config;

  // Hello::machine, by the node's name, for each external node of which a worker has joined.
  std::map<std::string, std::string> machines;
};

// Called by one thread at a time, which is the coordinator's own for Start, and never after Coordinator::Stop has
// returned. The coordinator is locked meanwhile, so a call must neither wait for a process nor call back.
class Crew {
 public:
  // A process that has ended by itself.
  struct Ending {
    std::string node;
    int index = 0;
    Status how;  // a whole message, with the worker's name and its last words
  };

  virtual ~Crew() = default;

  // A first plan if `current` is null, and else one that changes it as little as it can. `links` is the slowest link
  // between nodes if the workers have measured it, and else null. A refusal is shown to the user as it is. The plan
  // may never be used.
  virtual StatusOr<Plan> PlanFor(const Muster& muster, const Plan* current, const LinkSpeed* links) = 0;

  // Starts a worker of a node that is not external, which is to give `index` as its own and take its CPUs from the
  // coordinator. The last one of that node and index has ended, or been killed.
  virtual Status Start(const NodeConfig& node, int index) = 0;

  // Ends that process, if there is one, even if it is stopped or hangs. It will not be among the endings.
  virtual void Kill(const std::string& node, int index) = 0;

  // Those since the last call, which comes ten times a second.
  virtual std::vector<Ending> TakeEndings() = 0;
};

}  // namespace caravan
