#include "coordinator/plan/moves.h"

#include <algorithm>

namespace caravan::plan {
namespace {

// Weights that are already on the node need only be mapped.
constexpr double kCostWithinNode = 1.0 / 16;

const PlannedWorker* FindWorker(const Plan& plan, const config::ClusterConfig& config, const Site& site) {
  const auto found =
      std::ranges::find(plan.workers, WorkerName(config.nodes[site.node].name, site.index), &PlannedWorker::name);
  return found == plan.workers.end() ? nullptr : &*found;
}

// Returns the fraction of the `wanted` share that lies within the `held` one.
double Overlap(const GroupShare& wanted, const GroupShare& held) {
  const auto start = [](GroupShare share) {
    double before = 0;
    while (share.member-- > 0) before += FractionOf(share);
    return before;
  };
  const double common = std::min(start(wanted) + FractionOf(wanted), start(held) + FractionOf(held)) -
                        std::max(start(wanted), start(held));
  return std::max(0.0, common) / FractionOf(wanted);
}

}  // namespace

int LargestGroupSize(const Plan& plan) {
  int size = 1;
  for (const PlannedWorker& worker : plan.workers) size = std::max(size, worker.spec.share.size());
  return size;
}

Layout RegroupLikeCurrent(const Layout& fresh, int size, const config::ClusterConfig& config, const Plan& current) {
  Layout layout;
  const PlannedWorker* existing_member = nullptr;  // a member of the last group that is in `current` too
  for (const SiteGroup& group : fresh) {
    for (const Site& site : group.members) {
      const PlannedWorker* existing = FindWorker(current, config, site);
      if (layout.empty() || layout.back().size() == size ||
          (existing != nullptr && existing_member != nullptr && existing->stage != existing_member->stage)) {
        layout.emplace_back();
        existing_member = nullptr;
      }
      layout.back().members.push_back(site);
      layout.back().parts.push_back(1);
      if (existing != nullptr) existing_member = existing;
    }
  }
  return layout;
}

Layout KeepShares(Layout layout, const config::ClusterConfig& config, const Plan& current) {
  for (SiteGroup& group : layout) {
    const PlannedWorker* leader = FindWorker(current, config, group.members.front());
    const auto is_member = [&](const Site& site) {
      const PlannedWorker* existing = FindWorker(current, config, site);
      return existing != nullptr && existing->stage == leader->stage;
    };
    if (leader == nullptr || leader->spec.share.size() != group.size()) continue;
    if (!std::ranges::all_of(group.members, is_member)) continue;
    group.parts = leader->spec.share.parts;
    group.shard_all = leader->spec.share.shard_all;
  }
  return layout;
}

double MovedBytes(ModelCosts& costs, const Plan& current, const std::string& node, int index, const StageSpec& spec) {
  const StageCosts& memory = costs.Of(spec.share).memory;
  auto moved = static_cast<double>(memory.WeightBytes(spec.layers));
  for (const PlannedWorker& holder : current.workers) {
    const LayerRange common{std::max(spec.layers.begin, holder.spec.layers.begin),
                            std::min(spec.layers.end, holder.spec.layers.end)};
    if (holder.node != node || common.size() <= 0) continue;
    moved -= static_cast<double>(memory.WeightBytes(common)) * Overlap(spec.share, holder.spec.share) *
             (holder.index == index ? 1 : 1 - kCostWithinNode);
  }
  return std::max(0.0, moved);
}

double MovedBytes(ModelCosts& costs, const Plan& current, const Plan& next) {
  double moved = 0;
  for (const PlannedWorker& worker : next.workers)
    moved += MovedBytes(costs, current, worker.node, worker.index, worker.spec);
  return moved;
}

}  // namespace caravan::plan
