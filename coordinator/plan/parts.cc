#include "coordinator/plan/parts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/ratio.h"
#include "coordinator/plan/sizing.h"

namespace caravan::plan {
namespace {

using Shares = std::vector<double>;  // by member

bool AreAlike(const Site& a, const Site& b) {
  const auto gpu = [](const Site& site) {
    const GpuResources own = site.gpu.value_or(GpuResources());
    return std::pair(own.memory_bytes, own.bytes_per_second);
  };
  return a.threads == b.threads && a.memory_bytes == b.memory_bytes && a.expert_cache_bytes == b.expert_cache_bytes &&
         a.speed.read_bytes == b.speed.read_bytes && gpu(a) == gpu(b);
}

bool IsUnequal(const SiteGroup& group) {
  return std::ranges::any_of(group.members, [&](const Site& site) { return !AreAlike(site, group.members.front()); });
}

double Sum(const Shares& shares) { return std::reduce(shares.begin(), shares.end()); }

std::vector<int> ToIntegerParts(const Shares& shares) {
  constexpr int kResolution = 840;  // divisible by every group size
  std::vector<int> parts;
  int common = 0;
  for (const double share : shares) {
    parts.push_back(std::max(1, static_cast<int>(std::lround(kResolution * share / Sum(shares)))));
    common = std::gcd(common, parts.back());
  }
  for (int& part : parts) part /= common;
  return parts;
}

// How large a share fits in a member's RAM or GPU. Memory use is modelled as a constant, for what every member holds
// whole, plus a term in proportion to the share.
struct Capacity {
  double share = 1;            // the largest that fits
  double bytes_per_share = 0;  // 0 where the member does not use this memory
};

Capacity CapacityOf(double share, int64_t free_bytes, int64_t free_bytes_with_all) {
  const double slope = static_cast<double>(free_bytes - free_bytes_with_all) / (1 - share);
  return slope <= 0 ? Capacity() : Capacity{share + Ratio(free_bytes, slope), slope};
}

// Returns each member's largest share. If those add up to less than the whole, they are raised so that every member is
// short by the same bytes, because a smaller KV cache frees the same amount on each.
Shares ShareLimits(const std::vector<Capacity>& capacities) {
  double total = 0;
  double per_byte = 0;
  for (const Capacity& capacity : capacities) {
    total += capacity.share;
    if (capacity.bytes_per_share > 0) per_byte += 1 / capacity.bytes_per_share;
  }
  Shares limits;
  for (const Capacity& capacity : capacities)
    limits.push_back(capacity.share + (total < 1 && capacity.bytes_per_share > 0
                                           ? (1 - total) / per_byte / capacity.bytes_per_share
                                           : 0));
  return limits;
}

Shares MemoryLimits(const LayerSplitter& splitter, const StageSpec& shared, int stage, LayerRange layers) {
  const SiteGroup& group = splitter.layout()[stage];
  const int experts = splitter.costs().Whole().work.experts;
  const double rounding = 1.0 / 256 + (experts == 0 ? 0 : 1.0 / experts);  // shares round to whole heads and experts
  std::vector<Capacity> in_ram;
  std::vector<Capacity> on_gpus;
  for (StageSpec spec : splitter.SpecsOf(shared, stage, layers)) {
    const int64_t memory_bytes = group.members[spec.share.member].memory_bytes;
    const double share = FractionOf(spec.share);
    spec.gpu.expert_layers = 0;
    StageSpec alone = spec;
    alone.share = {};
    // A group's member releases no RAM for the weights on its GPU.
    const int64_t bytes_with_all = splitter.PlannedBytes(alone) + splitter.ReleasedBytes(alone);
    in_ram.push_back(CapacityOf(share, memory_bytes - splitter.PlannedBytes(spec), memory_bytes - bytes_with_all));
    on_gpus.push_back(CapacityOf(share, splitter.GpuSpare(spec), splitter.GpuSpare(alone)));
    in_ram.back().share -= rounding;
    on_gpus.back().share -= rounding;
  }
  Shares limits = ShareLimits(in_ram);
  std::ranges::transform(limits, ShareLimits(on_gpus), limits.begin(),
                         [](double a, double b) { return std::max(std::min(a, b), 1e-3); });
  return limits;
}

// Returns the speed at which each member would decode the whole stage alone.
Shares Speeds(const LayerSplitter& splitter, const StageSpec& shared, int stage, LayerRange layers) {
  Shares speeds;
  for (const StageSpec& spec : splitter.SpecsOf(shared, stage, layers)) {
    const SiteGroup alone{{splitter.layout()[stage].members[spec.share.member]}, {1}};
    const StageTimes times(splitter.costs(), alone, {}, {});
    speeds.push_back(1 / times.Seconds(layers, ExpertOffloadOf(splitter.costs(), {&spec, 1})));
  }
  return speeds;
}

// Returns shares in proportion to `speeds`. Whatever exceeds a member's limit goes to the others.
Shares SharesBySpeed(const Shares& speeds, const Shares& limits) {
  if (Sum(limits) <= 1) return limits;
  Shares shares(speeds.size());
  std::vector<size_t> order(speeds.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return limits[i] / speeds[i]; });
  double left = 1;
  double speed_left = Sum(speeds);
  for (const size_t i : order) {
    shares[i] = std::min(limits[i], left * speeds[i] / speed_left);
    left -= shares[i];
    speed_left -= speeds[i];
  }
  return shares;
}

}  // namespace

bool ShouldDivideAll(const model::Model& stored, const config::ClusterConfig& config, SiteGroup group,
                     const LinkSpeed& network) {
  if (!group.SpansNodes() && !group.HasGpu()) return true;
  // A few layers have every kind of mixer, and are much quicker to divide than the whole model.
  constexpr int kSampleLayers = 4;
  model::Model sample = stored;
  sample.layers.resize(std::min(kSampleLayers, stored.LayerCount()));
  ModelCosts costs(sample, config);
  const auto seconds = [&](bool shard_all) {
    group.shard_all = shard_all;
    return StageTimes(costs, group, network, {}).Seconds({0, sample.LayerCount()});
  };
  return seconds(true) <= seconds(false);
}

bool HasUnequalMembers(const Layout& layout) { return std::ranges::any_of(layout, IsUnequal); }

Layout PartsByMemory(Layout layout) {
  for (SiteGroup& group : layout) {
    Shares shares;
    for (const Site& site : group.members) shares.push_back(static_cast<double>(site.memory_bytes + 1));
    group.parts = ToIntegerParts(shares);
  }
  return layout;
}

Layout PartsBySpeed(const LayerSplitter& by_memory) {
  const StageSpec shared = RichestSpec(by_memory);
  LayerSplit split = by_memory.Fastest(shared);
  if (split.empty()) split = by_memory.ClosestToFitting(shared);
  Layout layout = by_memory.layout();
  for (int stage = 0; stage < std::ssize(layout); ++stage) {
    if (!IsUnequal(layout[stage])) continue;
    layout[stage].parts = ToIntegerParts(SharesBySpeed(Speeds(by_memory, shared, stage, split[stage]),
                                                       MemoryLimits(by_memory, shared, stage, split[stage])));
  }
  return layout;
}

}  // namespace caravan::plan
