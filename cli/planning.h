// What `caravan plan` and a starting cluster both find out before they make a plan.
#pragma once

#include <optional>
#include <vector>

#include "base/machine.h"
#include "coordinator/plan.h"
#include "coordinator/plan/draft.h"

namespace caravan {

struct Planning {
  // Memory, cores and GPUs.
  static StatusOr<Planning> Survey(const ClusterConfig& config, const Machine& machine);

  // Plans the `draft_model`, if there is one, from its headers.
  Status AddDraft(const Model& target);

  // Measures what a prediction needs. Takes a moment.
  Status Probe(const Model& model);

  StatusOr<Plan> Make(const Model& model, const LinkSpeed& links) const;

  // Whether a group may have members on several nodes, which makes the links between those matter.
  bool MayGroupNodes() const { return config.nodes.size() > 1 && config.workers_per_stage.value_or(1) != 1; }

  ClusterConfig config;
  Machine machine;
  std::vector<NodeResources> resources;
  std::optional<DraftPlan> draft;
  LinkSpeed network;
  bool network_measured = false;
};

}  // namespace caravan
