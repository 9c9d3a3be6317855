#include "coordinator/members/casting.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace caravan {
namespace {

std::map<std::string, std::vector<int>> ByNode(const Team& team) {
  std::map<std::string, std::vector<int>> indices;
  for (const SeatId& id : team) indices[id.node].push_back(id.index);
  return indices;
}

// `fresh` with the cut and the sizes that its workers hold, where the cluster file leaves those open. Nothing unless
// they make a whole pipeline.
std::optional<Plan> AsHeld(const Lineup& fresh, const Roster& roster) {
  const auto held = [&](size_t place) -> const StageSpec& {
    return roster.at(fresh.seats[place]).holder.hello.holding->spec;
  };
  const ClusterConfig& config = fresh.muster.config;
  Plan plan = fresh.plan;
  if (!config.cache_tokens && int64_t{held(0).pages} * kPageTokens >= plan.context) plan.pages = held(0).pages;
  if (!config.chunk_tokens) plan.chunk_tokens = held(0).step_tokens;
  if (!config.max_sequences && plan.snapshots == 0) plan.max_sequences = held(0).slots;
  if (plan.snapshots > 0) plan.snapshots = held(0).slots - plan.max_sequences;
  if (plan.snapshots < 0 || plan.max_sequences > plan.chunk_tokens) return std::nullopt;

  for (size_t place = 0; place < plan.workers.size(); ++place) {
    const StageSpec& spec = held(place);
    const PlannedWorker* before = place == 0 ? nullptr : &plan.workers[place - 1];
    const bool leads = before == nullptr || before->spec.share.member + 1 == before->spec.share.size();
    const bool follows = leads ? spec.share.member == 0 && spec.layers.begin == (before ? before->spec.layers.end : 0)
                               : spec.share.member == before->spec.share.member + 1 &&
                                     spec.share.parts == before->spec.share.parts && spec.layers == before->spec.layers;
    if (!follows) return std::nullopt;
    PlannedWorker& worker = plan.workers[place];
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

Lineup Casting::Given(Plan plan) { return Remember(Cast(MusterFor({}, /*named=*/true), std::move(plan), {})); }

StatusOr<Lineup> Casting::First(const Team& pooled) {
  Muster muster = MusterFor(pooled, /*named=*/true);
  ASSIGN_OR_RETURN(Plan plan, PlanFor(muster, nullptr));
  return Remember(Cast(std::move(muster), std::move(plan), pooled));
}

StatusOr<Lineup> Casting::Weighed(const Lineup& first, const LinkSpeed& links) {
  links_ = links;
  ASSIGN_OR_RETURN(Plan plan, PlanFor(first.muster, nullptr));
  // Links can tip the choice between GPUs and CPUs, but the workers have been started.
  if (!std::ranges::equal(plan.workers, first.plan.workers, {}, &PlannedWorker::name, &PlannedWorker::name))
    return first;
  return Cast(first.muster, std::move(plan), first.team());
}

StatusOr<Lineup> Casting::Next(const Team& team, const Lineup& current) const {
  Muster muster = MusterFor(team, /*named=*/false);
  ASSIGN_OR_RETURN(Plan plan, PlanFor(muster, &current.plan));
  Lineup next = Cast(std::move(muster), std::move(plan), team);
  if (next.team() == team) return next;
  return Invalid("the plan would have {} workers in place of {}; state each node's `workers`", next.seats.size(),
                 team.size());
}

std::optional<Lineup> Casting::Inherited(const Team& holders) const {
  Muster muster = MusterFor(holders, /*named=*/false);
  StatusOr<Plan> plan = PlanFor(muster, nullptr);
  if (!plan.ok()) return std::nullopt;
  const auto is_held = [&](const Lineup& lineup) {
    return std::ranges::all_of(holders,
                               [&](const SeatId& id) { return roster_.at(id).holder.digest == lineup.DigestFor(id); });
  };
  Lineup fresh = Cast(std::move(muster), *std::move(plan), holders);
  if (fresh.team() != holders) return std::nullopt;
  if (is_held(fresh)) return fresh;

  std::optional<Plan> held = AsHeld(fresh, roster_);
  if (!held) return std::nullopt;
  fresh.plan = *std::move(held);
  StatusOr<Lineup> again = Next(holders, fresh);
  return again.ok() && is_held(*again) ? std::optional(*std::move(again)) : std::nullopt;
}

Muster Casting::MusterFor(const Team& team, bool named) const {
  // By length first, so that replica 9 comes before replica 10.
  std::vector<std::pair<std::string, int>> unplaced;
  for (const auto& [name, indices] : ByNode(team)) unplaced.emplace_back(name, indices.size());
  std::ranges::stable_sort(unplaced, {}, [](const auto& entry) { return entry.first.size(); });

  Muster muster{config_, roster_.machines()};
  muster.config.nodes.clear();
  for (const NodeConfig& node : config_.nodes) {
    if (named && !node.IsPool()) muster.config.nodes.push_back(node);
    std::erase_if(unplaced, [&](const auto& entry) {
      const auto& [name, workers] = entry;
      const bool is_named = std::ranges::count(config_.nodes, name, &NodeConfig::name) > 0;
      if (!node.Admits(name) || node.IsPool() == is_named) return false;
      if (named && is_named) return true;
      NodeConfig& placed = muster.config.nodes.emplace_back(is_named ? node : node.Member(name));
      // Stating the usual number would end the grouping of a node's automatic NUMA workers.
      if (placed.workers || !usual_.contains(name) || usual_.at(name) != workers) placed.workers = workers;
      return true;
    });
  }
  return muster;
}

StatusOr<Plan> Casting::PlanFor(const Muster& muster, const Plan* current) const {
  if (muster.config.nodes.empty()) return Invalid("no worker would be left");
  return crew_->PlanFor(muster, current, links_ ? &*links_ : nullptr);
}

Lineup Casting::Cast(Muster muster, Plan plan, const Team& team) const {
  std::map<std::string, std::vector<int>> indices = ByNode(team);
  Lineup lineup{std::move(muster), std::move(plan)};
  for (const PlannedWorker& worker : lineup.plan.workers) {
    std::vector<int>& own = indices[worker.node];
    while (std::ssize(own) <= worker.index) own.push_back(own.empty() ? 0 : own.back() + 1);
    lineup.seats.push_back({worker.node, own[worker.index]});
    lineup.digests.push_back(deployment_.OrderFor(lineup.muster.config, worker).digest);
  }
  return lineup;
}

Lineup Casting::Remember(Lineup first) {
  for (const PlannedWorker& worker : first.plan.workers) usual_[worker.node] = worker.index + 1;
  return first;
}

}  // namespace caravan
