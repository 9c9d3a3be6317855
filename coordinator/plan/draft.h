// The draft model runs as a second cluster, of one worker on the coordinator's machine.
#pragma once

#include <span>

#include "base/system/machine.h"
#include "coordinator/plan/plan.h"

namespace caravan {

struct DraftPlan {
  ClusterConfig config;
  Plan plan;

  int64_t Bytes() const { return plan.workers.front().planned_bytes; }
};

// `config` is the cluster's that `draft` serves. Fails if the two models' vocabularies differ in size.
StatusOr<DraftPlan> PlanDraft(const Model& draft, const Model& target, const ClusterConfig& config,
                              const Machine& machine);

// MakePlan within what the draft model leaves of the first node on this machine.
// With `current`, it is Replan.
StatusOr<Plan> MakePlanBeside(const DraftPlan& draft, const Model& stored, ClusterConfig config,
                              std::span<const NodeResources> resources, const LinkSpeed& network,
                              const Plan* current = nullptr);

}  // namespace caravan
