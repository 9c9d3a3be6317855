// The draft model runs as a second cluster, of one worker on the coordinator's machine.
#pragma once

#include <span>

#include "base/system/machine.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

struct DraftPlan {
  config::ClusterConfig config;
  Plan plan;

  int64_t Bytes() const { return plan.workers.front().planned_bytes; }
};

// Plans the draft model's cluster. `config` is that of the main cluster. Fails if the two models' vocabularies differ
// in size.
StatusOr<DraftPlan> PlanDraft(const model::Model& draft, const model::Model& target,
                              const config::ClusterConfig& config, const Machine& machine);

// Calls MakePlan, or Replan if `current` is given, after taking the draft model's memory from the first local node.
StatusOr<Plan> MakePlanBeside(const DraftPlan& draft, const model::Model& stored, config::ClusterConfig config,
                              std::span<const NodeResources> resources, const LinkSpeed& network,
                              const Plan* current = nullptr);

}  // namespace caravan::plan
