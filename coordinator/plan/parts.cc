#include "coordinator/plan/parts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/ratio.h"
#include "coordinator/plan/sizing.h"

namespace caravan {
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

std::vector<int> WholeNumbers(const Shares& shares) {
  constexpr int kResolution = 840;  // which any number of members divides
  std::vector<int> parts;
  int common = 0;
  for (const double share : shares) {
    parts.push_back(std::max(1, static_cast<int>(std::lround(kResolution * share / Sum(shares)))));
    common = std::gcd(common, parts.back());
  }
  for (int& part : parts) part /= common;
  return parts;
}

// What a member holds of some memory is taken to be linear in its share: all members hold some things whole.
struct Room {
  double share = 1;            // the most that fits
  double bytes_per_share = 0;  // 0 where the member does not use this memory
};

Room RoomFor(double share, int64_t spare, int64_t spare_with_all) {
  const double slope = static_cast<double>(spare - spare_with_all) / (1 - share);
  return slope <= 0 ? Room() : Room{share + Ratio(spare, slope), slope};
}

// Where the members cannot hold the whole between them, each lacks the same bytes, since a smaller cache frees as many
// on each.
Shares Limits(const std::vector<Room>& rooms) {
  double total = 0;
  double per_byte = 0;
  for (const Room& room : rooms) {
    total += room.share;
    if (room.bytes_per_share > 0) per_byte += 1 / room.bytes_per_share;
  }
  Shares limits;
  for (const Room& room : rooms)
    limits.push_back(room.share +
                     (total < 1 && room.bytes_per_share > 0 ? (1 - total) / per_byte / room.bytes_per_share : 0));
  return limits;
}

Shares MemoryLimits(const Cutter& cutter, const StageSpec& shared, int stage, LayerRange layers) {
  const SiteGroup& group = cutter.layout()[stage];
  const int experts = cutter.costs().Whole().work.experts;
  const double rounding = 1.0 / 256 + (experts == 0 ? 0 : 1.0 / experts);  // to whole heads and experts
  std::vector<Room> in_ram;
  std::vector<Room> on_gpus;
  for (StageSpec spec : cutter.SpecsOf(shared, stage, layers)) {
    const int64_t memory_bytes = group.members[spec.share.member].memory_bytes;
    const double share = FractionOf(spec.share);
    spec.gpu.expert_layers = 0;
    StageSpec alone = spec;
    alone.share = {};
    const int64_t with_all = cutter.PlannedBytes(alone) + cutter.ReleasedBytes(alone);  // as a member would hold them
    in_ram.push_back(RoomFor(share, memory_bytes - cutter.PlannedBytes(spec), memory_bytes - with_all));
    on_gpus.push_back(RoomFor(share, cutter.GpuSpare(spec), cutter.GpuSpare(alone)));
    in_ram.back().share -= rounding;
    on_gpus.back().share -= rounding;
  }
  Shares limits = Limits(in_ram);
  std::ranges::transform(limits, Limits(on_gpus), limits.begin(),
                         [](double a, double b) { return std::max(std::min(a, b), 1e-3); });
  return limits;
}

// Of each member, were it to decode the stage alone.
Shares Speeds(const Cutter& cutter, const StageSpec& shared, int stage, LayerRange layers) {
  Shares speeds;
  for (const StageSpec& spec : cutter.SpecsOf(shared, stage, layers)) {
    const SiteGroup alone{{cutter.layout()[stage].members[spec.share.member]}, {1}};
    const StageTimes times(cutter.costs(), alone, {}, {});
    speeds.push_back(1 / times.Seconds(layers, HomesOf(cutter.costs(), {&spec, 1})));
  }
  return speeds;
}

// In proportion to `speeds`, with what exceeds a member's limit going to the others.
Shares Fill(const Shares& speeds, const Shares& limits) {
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

bool ShouldDivideAll(const Model& stored, const ClusterConfig& config, SiteGroup group, const LinkSpeed& network) {
  if (!group.SpansNodes() && !group.HasGpu()) return true;
  // A few layers have every kind of mixer, and are much quicker to divide than all.
  constexpr int kSampleLayers = 4;
  Model sample = stored;
  sample.layers.resize(std::min(kSampleLayers, stored.LayerCount()));
  ModelCosts costs(sample, config);
  const auto seconds = [&](bool divide_all) {
    group.divide_all = divide_all;
    return StageTimes(costs, group, network, {}).Seconds({0, sample.LayerCount()});
  };
  return seconds(true) <= seconds(false);
}

bool HasUnequalMembers(const Layout& layout) { return std::ranges::any_of(layout, IsUnequal); }

Layout PartsByMemory(Layout layout) {
  for (SiteGroup& group : layout) {
    Shares shares;
    for (const Site& site : group.members) shares.push_back(static_cast<double>(site.memory_bytes + 1));
    group.parts = WholeNumbers(shares);
  }
  return layout;
}

Layout PartsBySpeed(const Cutter& by_memory) {
  const StageSpec shared = RichestSpec(by_memory);
  Cut cut = by_memory.Fastest(shared);
  if (cut.empty()) cut = by_memory.Nearest(shared);
  Layout layout = by_memory.layout();
  for (int stage = 0; stage < std::ssize(layout); ++stage) {
    if (!IsUnequal(layout[stage])) continue;
    layout[stage].parts = WholeNumbers(
        Fill(Speeds(by_memory, shared, stage, cut[stage]), MemoryLimits(by_memory, shared, stage, cut[stage])));
  }
  return layout;
}

}  // namespace caravan
