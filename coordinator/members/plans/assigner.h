// Has the launcher make a plan for a set of workers, and gives each of them its part.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/deployment.h"
#include "coordinator/members/launcher.h"
#include "coordinator/members/plans/assignment.h"
#include "coordinator/members/workers/worker_registry.h"

namespace caravan::coordinator {

// Every method but FromPlan needs a launcher.
class Assigner {
 public:
  Assigner(const config::ClusterConfig& config, const Deployment& deployment, const WorkerRegistry& registry,
           Launcher* launcher)
      : config_(config), deployment_(deployment), registry_(registry), launcher_(launcher) {}

  // Assigns a first plan that has already been made for the cluster file's nodes, none of which is a pool.
  Assignment FromPlan(plan::Plan plan);

  // Makes a first plan for the cluster file's nodes, with the `pooled` workers in place of its pools.
  StatusOr<Assignment> First(const WorkerSet& pooled);

  // Makes the first plan again, and all later ones, with the measured links. Returns `first` if the new plan would need
  // other workers.
  StatusOr<Assignment> WithMeasuredLinks(const Assignment& first, const LinkSpeed& links);

  // Makes a plan for exactly these workers, which differs from `current` as little as possible.
  StatusOr<Assignment> Next(const WorkerSet& workers, const Assignment& current) const;

  // Reconstructs an earlier coordinator's plan, if the `loaded` workers have all of it and the cluster file allows it.
  std::optional<Assignment> Inherited(const WorkerSet& loaded) const;

 private:
  // With `as_configured`, the nodes that are not pools are as in the cluster file, whatever `workers` has of them.
  NodeInventory InventoryFor(const WorkerSet& workers, bool as_configured) const;
  StatusOr<plan::Plan> PlanFor(const NodeInventory& inventory, const plan::Plan* current) const;
  Assignment Assign(NodeInventory inventory, plan::Plan plan, const WorkerSet& workers) const;
  Assignment RecordDefaults(Assignment first);

  const config::ClusterConfig& config_;
  const Deployment& deployment_;
  const WorkerRegistry& registry_;
  Launcher* const launcher_;

  std::map<std::string, int> default_workers_;  // how many workers the first plan gave each node
  std::optional<LinkSpeed> links_;
};

}  // namespace caravan::coordinator
