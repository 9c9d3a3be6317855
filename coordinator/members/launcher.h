// The coordinator decides which workers should run. A launcher knows the machines: it makes plans for them, and starts
// and kills worker processes on them. `cli/launch/` has the real one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/net/link_speed.h"
#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/plan.h"

namespace caravan::coordinator {

// The nodes that a plan is to be made for.
struct NodeInventory {
  // The cluster file's settings, but nodes may be left out or have another number of `workers`, and each pool is
  // replaced by its members.
  config::ClusterConfig config;

  // Hello::machine, by the node's name, for each external node of which a worker has joined.
  std::map<std::string, std::string> machines;
};

// One thread at a time calls a launcher, and none does after Coordinator::Stop has returned. Start is always called on
// the coordinator's own thread. The coordinator's mutex is held during a call, so a launcher must neither wait for a
// process nor call the coordinator.
class Launcher {
 public:
  // Reports a process that has exited without a call of Kill.
  struct ExitNotice {
    std::string node;
    int index = 0;
    Status status;  // a complete message, with the worker's name and its own error
  };

  virtual ~Launcher() = default;

  // Makes a first plan if `current` is null, and otherwise one that differs from `current` as little as possible.
  // `links` is the slowest link between nodes, or null if the workers have not measured it. An error is shown to the
  // user as it is. The caller may discard the plan.
  virtual StatusOr<plan::Plan> PlanFor(const NodeInventory& inventory, const plan::Plan* current,
                                       const LinkSpeed* links) = 0;

  // Starts a worker on a node that is not external. The worker must join with this `index`, and takes its CPUs from the
  // coordinator. Any earlier process with the same node and index has exited or been killed.
  virtual Status Start(const config::NodeConfig& node, int index) = 0;

  // Kills the process, if there is one, even if it is stopped or hangs. TakeExits will not report it.
  virtual void Kill(const std::string& node, int index) = 0;

  // Returns the exits since the last call. The coordinator calls it ten times a second.
  virtual std::vector<ExitNotice> TakeExits() = 0;
};

}  // namespace caravan::coordinator
