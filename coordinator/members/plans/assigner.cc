#include "coordinator/members/plans/assigner.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace caravan::coordinator {
namespace {

std::map<std::string, std::vector<int>> ByNode(const WorkerSet& workers) {
  std::map<std::string, std::vector<int>> indices;
  for (const WorkerId& id : workers) indices[id.node].push_back(id.index);
  return indices;
}

// Returns the plan of `fresh`, changed to the layers and sizes that its workers have loaded wherever the cluster file
// leaves those open. Returns nothing unless what they have loaded forms a whole pipeline.
std::optional<plan::Plan> AsLoaded(const Assignment& fresh, const WorkerRegistry& registry) {
  const auto loaded_spec = [&](size_t rank) -> const StageSpec& {
    return registry.at(fresh.ids[rank]).session().hello().loaded_stage->spec;
  };
  const config::ClusterConfig& config = fresh.inventory.config;
  plan::Plan plan = fresh.plan;
  if (!config.cache_tokens && int64_t{loaded_spec(0).pages} * kPageTokens >= plan.context)
    plan.pages = loaded_spec(0).pages;
  if (!config.chunk_tokens) plan.chunk_tokens = loaded_spec(0).step_tokens;
  if (!config.max_sequences && plan.snapshots == 0) plan.max_sequences = loaded_spec(0).slots;
  if (plan.snapshots > 0) plan.snapshots = loaded_spec(0).slots - plan.max_sequences;
  if (plan.snapshots < 0 || plan.max_sequences > plan.chunk_tokens) return std::nullopt;

  for (size_t rank = 0; rank < plan.workers.size(); ++rank) {
    const StageSpec& spec = loaded_spec(rank);
    const plan::PlannedWorker* before = rank == 0 ? nullptr : &plan.workers[rank - 1];
    const bool leads = before == nullptr || before->spec.share.member + 1 == before->spec.share.size();
    const bool follows = leads ? spec.share.member == 0 && spec.layers.begin == (before ? before->spec.layers.end : 0)
                               : spec.share.member == before->spec.share.member + 1 &&
                                     spec.share.parts == before->spec.share.parts && spec.layers == before->spec.layers;
    if (!follows) return std::nullopt;
    plan::PlannedWorker& worker = plan.workers[rank];
    worker.stage = before == nullptr ? 0 : before->stage + (leads ? 1 : 0);
    worker.spec.layers = spec.layers;
    worker.spec.share = spec.share;
  }
  const StageSpec& last = plan.workers.back().spec;
  const bool whole =
      last.layers.end == fresh.plan.workers.back().spec.layers.end && last.share.member + 1 == last.share.size();
  return whole ? std::optional(std::move(plan)) : std::nullopt;
}

}  // namespace

Assignment Assigner::FromPlan(plan::Plan plan) {
  return RecordDefaults(Assign(InventoryFor({}, /*as_configured=*/true), std::move(plan), {}));
}

StatusOr<Assignment> Assigner::First(const WorkerSet& pooled) {
  NodeInventory inventory = InventoryFor(pooled, /*as_configured=*/true);
  ASSIGN_OR_RETURN(plan::Plan plan, PlanFor(inventory, nullptr));
  return RecordDefaults(Assign(std::move(inventory), std::move(plan), pooled));
}

StatusOr<Assignment> Assigner::WithMeasuredLinks(const Assignment& first, const LinkSpeed& links) {
  links_ = links;
  ASSIGN_OR_RETURN(plan::Plan plan, PlanFor(first.inventory, nullptr));
  // Link speeds can change the choice between GPUs and CPUs, but the workers for the first choice already run.
  if (!std::ranges::equal(plan.workers, first.plan.workers, {}, &plan::PlannedWorker::name, &plan::PlannedWorker::name))
    return first;
  return Assign(first.inventory, std::move(plan), first.Workers());
}

StatusOr<Assignment> Assigner::Next(const WorkerSet& workers, const Assignment& current) const {
  NodeInventory inventory = InventoryFor(workers, /*as_configured=*/false);
  ASSIGN_OR_RETURN(plan::Plan plan, PlanFor(inventory, &current.plan));
  Assignment next = Assign(std::move(inventory), std::move(plan), workers);
  if (next.Workers() == workers) return next;
  return Invalid("the plan would have {} workers instead of {}; state each node's `workers`", next.ids.size(),
                 workers.size());
}

std::optional<Assignment> Assigner::Inherited(const WorkerSet& loaded) const {
  NodeInventory inventory = InventoryFor(loaded, /*as_configured=*/false);
  StatusOr<plan::Plan> plan = PlanFor(inventory, nullptr);
  if (!plan.ok()) return std::nullopt;
  const auto is_loaded = [&](const Assignment& assignment) {
    return std::ranges::all_of(
        loaded, [&](const WorkerId& id) { return registry_.at(id).session().digest() == assignment.DigestFor(id); });
  };
  Assignment fresh = Assign(std::move(inventory), *std::move(plan), loaded);
  if (fresh.Workers() != loaded) return std::nullopt;
  if (is_loaded(fresh)) return fresh;

  std::optional<plan::Plan> actual = AsLoaded(fresh, registry_);
  if (!actual) return std::nullopt;
  fresh.plan = *std::move(actual);
  StatusOr<Assignment> again = Next(loaded, fresh);
  return again.ok() && is_loaded(*again) ? std::optional(*std::move(again)) : std::nullopt;
}

NodeInventory Assigner::InventoryFor(const WorkerSet& workers, bool as_configured) const {
  // Names are ordered by length first, so that replica 9 comes before replica 10.
  std::vector<std::pair<std::string, int>> unplaced;
  for (const auto& [name, indices] : ByNode(workers)) unplaced.emplace_back(name, indices.size());
  std::ranges::stable_sort(unplaced, {}, [](const auto& entry) { return entry.first.size(); });

  NodeInventory inventory{config_, registry_.machines()};
  inventory.config.nodes.clear();
  for (const config::NodeConfig& node : config_.nodes) {
    if (as_configured && !node.IsPool()) inventory.config.nodes.push_back(node);
    std::erase_if(unplaced, [&](const auto& entry) {
      const auto& [name, count] = entry;
      const bool is_named = std::ranges::count(config_.nodes, name, &config::NodeConfig::name) > 0;
      if (!node.Admits(name) || node.IsPool() == is_named) return false;
      if (as_configured && is_named) return true;
      config::NodeConfig& placed = inventory.config.nodes.emplace_back(is_named ? node : node.Member(name));
      // The default number stays unstated, since stating it would stop the planner from grouping a node's NUMA workers.
      if (placed.workers || !default_workers_.contains(name) || default_workers_.at(name) != count)
        placed.workers = count;
      return true;
    });
  }
  return inventory;
}

StatusOr<plan::Plan> Assigner::PlanFor(const NodeInventory& inventory, const plan::Plan* current) const {
  if (inventory.config.nodes.empty()) return Invalid("no worker would be left");
  return launcher_->PlanFor(inventory, current, links_ ? &*links_ : nullptr);
}

Assignment Assigner::Assign(NodeInventory inventory, plan::Plan plan, const WorkerSet& workers) const {
  std::map<std::string, std::vector<int>> indices = ByNode(workers);
  Assignment assignment{std::move(inventory), std::move(plan)};
  for (const plan::PlannedWorker& worker : assignment.plan.workers) {
    std::vector<int>& own = indices[worker.node];
    while (std::ssize(own) <= worker.index) own.push_back(own.empty() ? 0 : own.back() + 1);
    assignment.ids.push_back({worker.node, own[worker.index]});
    assignment.digests.push_back(deployment_.OrderFor(assignment.inventory.config, worker).digest);
  }
  return assignment;
}

Assignment Assigner::RecordDefaults(Assignment first) {
  for (const plan::PlannedWorker& worker : first.plan.workers) default_workers_[worker.node] = worker.index + 1;
  return first;
}

}  // namespace caravan::coordinator
