// What `caravan plan` and a cluster both find out before they make a plan.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cli/launch/machine_report.h"
#include "coordinator/members/crew.h"
#include "coordinator/plan/draft.h"
#include "coordinator/plan/plan.h"

namespace caravan {

struct Planning {
  // Which of the nodes that ssh reaches are asked what they have.
  enum class Contact { kUnstated, kAll };

  // Memory, cores and GPUs. Meanwhile it calls `check`, from several threads, and a failure ends the wait.
  static StatusOr<Planning> Survey(const ClusterConfig& config, Contact contact = Contact::kUnstated,
                                   const std::function<Status()>& check = OkStatus);

  // The same without `resources`, for a cluster that has yet to hear from some of its nodes. For() completes it.
  static StatusOr<Planning> Begin(const ClusterConfig& config, Contact contact, const std::function<Status()>& check);

  // For another set of nodes and workers. It contacts none, and keeps the speeds that still hold.
  StatusOr<Planning> For(const Muster& muster) const;

  // Plans the `draft_model`, if there is one, from its headers.
  Status AddDraft(const Model& target);

  // Measures what a prediction needs. Takes a moment.
  Status Probe(const Model& model);

  // With the workers' CPUs. Given `current`, it changes that as little as it can.
  StatusOr<Plan> Make(const Model& model, const LinkSpeed& links, const Plan* current = nullptr) const;

  // Refuses a plan that counts on more memory than some machine has, which stating a node's `memory` makes possible.
  Status CheckFits(const Plan& plan) const;

  // Whether a group may have members on several nodes, which makes the links between those matter.
  bool MayGroupNodes() const;

  ClusterConfig config;
  MachineReport here;
  MachineReports reports;  // of the nodes elsewhere that have given one
  std::vector<NodeResources> resources;
  std::optional<DraftPlan> draft;
  LinkSpeed network;
  bool network_measured = false;
};

// The plan with which `caravan up` would start, unless it weighs the links or hears from external nodes. It contacts
// every node that ssh reaches.
StatusOr<Plan> PlanAsUp(const ClusterConfig& config, const Model& model);

}  // namespace caravan
