// The planner's inputs, which `caravan plan` and a cluster gather in the same way: each node's hardware and speed.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cli/launch/machine_report.h"
#include "coordinator/members/launcher.h"
#include "coordinator/plan/draft.h"
#include "coordinator/plan/plan.h"

namespace caravan::cli {

struct Planning {
  // Which ssh nodes are probed: only those that state no `memory`, or all.
  enum class Contact { kUnstated, kAll };

  // Finds each node's memory, cores and GPUs. Meanwhile it calls `check`, from several threads, and a failure ends the
  // wait.
  static StatusOr<Planning> Survey(const config::ClusterConfig& config, Contact contact = Contact::kUnstated,
                                   const std::function<Status()>& check = OkStatus);

  // Works as Survey does but leaves `resources` empty, for a cluster whose external nodes have yet to describe
  // themselves. For() fills them in.
  static StatusOr<Planning> Begin(const config::ClusterConfig& config, Contact contact,
                                  const std::function<Status()>& check);

  // Returns the inputs for another set of nodes and workers. It contacts no node, and keeps the measured speeds that
  // still apply.
  StatusOr<Planning> For(const coordinator::NodeInventory& inventory) const;

  // Plans the `draft_model`, if there is one, from its headers.
  Status AddDraft(const model::Model& target);

  // Measures the speeds that a prediction needs, which takes a moment.
  Status Probe(const model::Model& model);

  // Makes a plan and assigns CPUs to its workers. Given `current`, it changes that plan as little as it can.
  StatusOr<plan::Plan> Make(const model::Model& model, const LinkSpeed& links,
                            const plan::Plan* current = nullptr) const;

  // Refuses a plan that counts on more memory than some machine has, which stating a node's `memory` makes possible.
  Status CheckFits(const plan::Plan& plan) const;

  // Whether a group may have members on several nodes, which makes the links between those matter.
  bool MayGroupNodes() const;

  config::ClusterConfig config;
  MachineReport here;
  MachineReports reports;  // of the remote nodes that have sent one
  std::vector<plan::NodeResources> resources;
  std::optional<plan::DraftPlan> draft;
  LinkSpeed network;
  bool network_measured = false;
};

// Returns the plan with which `caravan up` would start, unless measured links or external nodes' reports change it. It
// probes every ssh node.
StatusOr<plan::Plan> PlanAsUp(const config::ClusterConfig& config, const model::Model& model);

}  // namespace caravan::cli
