// Has a crew make the plan for a set of seats, and gives each seat its part.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/deployment.h"
#include "coordinator/members/crew.h"
#include "coordinator/members/lineup.h"
#include "coordinator/members/roster.h"

namespace caravan {

// The references must outlive it. All but Given need a crew.
class Casting {
 public:
  Casting(const ClusterConfig& config, const Deployment& deployment, const Roster& roster, Crew* crew)
      : config_(config), deployment_(deployment), roster_(roster), crew_(crew) {}

  // For a plan of the cluster file's nodes, none of which is a pool.
  Lineup Given(Plan plan);

  // For the cluster file's nodes, and the `pooled` seats in place of its pools.
  StatusOr<Lineup> First(const Team& pooled);

  // The same again, once the links have been measured. `first` itself if that would need other workers.
  StatusOr<Lineup> Weighed(const Lineup& first, const LinkSpeed& links);

  // For exactly `team`, and as near to `current` as may be.
  StatusOr<Lineup> Next(const Team& team, const Lineup& current) const;

  // The plan of an earlier coordinator, if the `holders` hold all of it between them and the cluster file allows it.
  std::optional<Lineup> Inherited(const Team& holders) const;

 private:
  // With `named`, the nodes that are not pools are as in the cluster file, whatever `team` has of them.
  Muster MusterFor(const Team& team, bool named) const;
  StatusOr<Plan> PlanFor(const Muster& muster, const Plan* current) const;
  Lineup Cast(Muster muster, Plan plan, const Team& team) const;
  Lineup Remember(Lineup first);

  const ClusterConfig& config_;
  const Deployment& deployment_;
  const Roster& roster_;
  Crew* const crew_;
  std::map<std::string, int> usual_;  // how many workers the planner gives each node that states none
  std::optional<LinkSpeed> links_;
};

}  // namespace caravan
