#include "coordinator/plan/cutter.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "coordinator/plan/moves.h"

namespace caravan {
namespace {

// The work for which the stages are balanced.
constexpr int kTypicalChunk = 512;
constexpr int kTypicalStreams = 16;
constexpr int kTypicalDepth = 1024;

// How much slower a running cluster's new cut may be than the best, to move fewer weights.
constexpr double kSlackOfChange = 0.1;

// The scheduler keeps a step more than there are stages in flight, and all of them can wait at one slow worker. That
// worker also holds the output of the one that it computes, and the transport's copy of one on each of its links.
int TransitSteps(const Layout& layout) {
  const auto stages = static_cast<int>(layout.size());
  return stages == 1 ? 0 : stages + 3 + std::ranges::max_element(layout, {}, &SiteGroup::size)->size();
}

}  // namespace

Cutter::Cutter(ModelCosts& costs, Layout layout, std::vector<Block> blocks)
    : costs_(&costs),
      layout_(std::move(layout)),
      blocks_(std::move(blocks)),
      surroundings_{costs.Whole().memory.weight_count(), TransitSteps(layout_)} {
  const int streams = CeilDiv(kTypicalStreams, static_cast<int>(layout_.size()));
  prompts_ = PaceOf({kTypicalChunk, 1, kTypicalDepth});
  streams_ = PaceOf({streams, streams, kTypicalDepth});
}

Cutter Cutter::WithExpertCache(int64_t bytes) const {
  std::map<int, int> workers;
  for (const SiteGroup& group : layout_) {
    for (const Site& site : group.members) ++workers[site.node];
  }
  Cutter other = *this;
  for (SiteGroup& group : other.layout_) {
    for (Site& site : group.members) site.expert_cache_bytes = CeilDiv(bytes, workers[site.node]);
  }
  return other;
}

// With the assumed link, so that the cut does not vary with a measurement.
Cutter::Pace Cutter::PaceOf(const StepShape& step) const {
  Pace pace;
  double rate = 0;
  for (const SiteGroup& group : layout_)
    rate += 1 / pace.stages.emplace_back(*costs_, group, LinkSpeed(), step).Seconds({0, costs_->stored().LayerCount()});
  pace.even_seconds = 1 / rate;
  return pace;
}

// How far a stage is behind an even division, in whichever kind of work it is further behind.
double Cutter::Load(int stage, LayerRange layers, const ExpertHomes& homes) const {
  return std::max(prompts_.stages[stage].Seconds(layers, homes) / prompts_.even_seconds,
                  streams_.stages[stage].Seconds(layers, homes) / streams_.even_seconds);
}

const Cut& Cutter::Within(const Block& block, LayerRange layers) const {
  Cut& cut = inner_cuts_[{block.first_stage, layers.begin, layers.end}];
  if (cut.empty())
    cut = Partition(layers, block.stages, [&](int i, LayerRange own) { return Load(block.first_stage + i, own, {}); });
  return cut;
}

Cut Cutter::Among(const BlockCost& cost, const Preference& preference) const {
  const auto cost_if_allowed = [&](int i, LayerRange layers) {
    const Block& block = blocks_[i];
    const bool allowed = layers.size() >= block.stages && block.layers.value_or(layers) == layers;
    return allowed ? cost(block, layers) : kImpossible;
  };
  // A further layer moves the cuts within a block, which can leave a GPU that is short of memory with less to hold.
  const auto can_dip = [&](int i) {
    const auto stages = std::span(layout_).subspan(blocks_[i].first_stage, blocks_[i].stages);
    return stages.size() > 1 && std::ranges::any_of(stages, &SiteGroup::HasGpu);
  };
  const Cut outer = Partition({0, costs_->stored().LayerCount()}, static_cast<int>(blocks_.size()), cost_if_allowed,
                              preference, can_dip);
  Cut cut;
  for (size_t i = 0; i < outer.size(); ++i) std::ranges::copy(Within(blocks_[i], outer[i]), std::back_inserter(cut));
  return cut;
}

double Cutter::LoadIfItFits(const StageSpec& shared, const Block& block, LayerRange layers) const {
  if (WeightsAloneExceed(block, layers)) return kImpossible;
  const Cut& cut = Within(block, layers);
  if (std::ranges::any_of(HoldingsOf(shared, block, cut), &NodeHolding::Shortfall)) return kImpossible;
  double load = 0;
  for (int stage = block.first_stage; const LayerRange own : cut) {
    load = std::max(load, Load(stage, own, HomesOf(*costs_, SpecsOf(shared, stage, own))));
    ++stage;
  }
  return load;
}

Cut Cutter::Fastest(const StageSpec& shared) const {
  return Among([&](const Block& block, LayerRange layers) { return LoadIfItFits(shared, block, layers); });
}

Cut Cutter::LeastMoved(const StageSpec& shared, const Plan& current) const {
  const auto moved_bytes = [&](int i, LayerRange layers) {
    double bytes = 0;
    for (int stage = blocks_[i].first_stage; const LayerRange own : Within(blocks_[i], layers)) {
      for (const StageSpec& spec : SpecsOf(shared, stage, own)) {
        const Site& site = layout_[stage].members[spec.share.member];
        bytes += MovedBytes(*costs_, current, costs_->config().nodes[site.node].name, site.index, spec);
      }
      ++stage;
    }
    return bytes;
  };
  return Among([&](const Block& block, LayerRange layers) { return LoadIfItFits(shared, block, layers); },
               {kSlackOfChange, moved_bytes});
}

Cut Cutter::Nearest(const StageSpec& shared) const {
  return Among([&](const Block& block, LayerRange layers) {
    double shortfall = 0;
    for (const NodeHolding& holding : HoldingsOf(shared, block, Within(block, layers)))
      shortfall += static_cast<double>(holding.Shortfall());
    return shortfall;
  });
}

// A much cheaper test than the whole one, which settles most cases when there are many nodes.
bool Cutter::WeightsAloneExceed(const Block& block, LayerRange layers) const {
  int64_t memory_bytes = 0;
  for (const SiteGroup& group : std::span(layout_).subspan(block.first_stage, block.stages)) {
    for (const Site& site : group.members) {
      if (site.expert_cache_bytes > 0 || site.gpu) return false;
      memory_bytes += site.memory_bytes;
    }
  }
  return costs_->Whole().memory.WeightBytes(layers) > memory_bytes;
}

std::vector<StageSpec> Cutter::SpecsOf(const StageSpec& shared, int stage, LayerRange layers) const {
  const SiteGroup& group = layout_[stage];
  const ClusterConfig& config = costs_->config();
  std::vector<StageSpec> specs(group.size(), shared);
  for (int member = 0; member < group.size(); ++member) {
    const Site& site = group.members[member];
    StageSpec& spec = specs[member];
    spec.layers = layers;
    spec.threads = site.threads;
    spec.expert_cache_bytes = site.expert_cache_bytes;
    spec.share = group.Share(member);
    spec.numa_node = site.numa_node;
    spec.read_weights = config.nodes[site.node].read_weights;
    spec.gpu_loop = config.gpu_loop && layout_.size() == 1 && group.size() == 1;
    if (!site.gpu) continue;
    const int64_t bytes = site.gpu->memory_bytes;
    const bool takes_experts = config.nodes[site.node].gpu_experts;
    spec.nccl = config.gpu_link == GpuLink::kNccl;
    spec.device = DeviceKind::kCuda;
    spec.gpu = {site.gpu->index, bytes - kGpuContextBytes,
                takes_experts ? costs_->Of(spec.share).gpu.ExpertLayersWithin(spec, bytes) : 0};
  }
  return specs;
}

int64_t Cutter::PlannedBytes(const StageSpec& spec) const {
  return costs_->Of(spec.share).memory.PlannedBytes(spec, surroundings_) - ReleasedBytes(spec);
}

// Weights that are converted, cut or read are all in RAM before the first is uploaded.
int64_t Cutter::ReleasedBytes(const StageSpec& spec) const {
  if (spec.device == DeviceKind::kCpu || !spec.dense_type.empty() || spec.share.size() > 1 || spec.read_weights)
    return 0;
  const ShareCosts& own = costs_->Of(spec.share);
  const int64_t experts = spec.expert_cache_bytes == 0 ? own.memory.ExpertBytes(own.gpu.HybridLayers(spec)) : 0;
  return own.memory.LoadedBytes(spec) - experts - (spec.layers.begin == 0 ? EmbeddingCost(own.model).bytes : 0);
}

int64_t Cutter::GpuSpare(const StageSpec& spec) const {
  if (spec.device == DeviceKind::kCpu) return 0;
  return spec.gpu.bytes + kGpuContextBytes - costs_->Of(spec.share).gpu.PlannedBytes(spec);
}

std::vector<NodeHolding> Cutter::HoldingsOf(const StageSpec& shared, const Block& block,
                                            std::span<const LayerRange> cut) const {
  std::vector<NodeHolding> holdings;
  for (int stage = block.first_stage; const LayerRange layers : cut) {
    for (const StageSpec& spec : SpecsOf(shared, stage, layers)) {
      const Site& site = layout_[stage].members[spec.share.member];
      if (holdings.empty() || holdings.back().node != site.node) holdings.push_back({site.node, layers});
      NodeHolding& holding = holdings.back();
      holding.layers.end = layers.end;
      holding.planned_bytes += PlannedBytes(spec);
      holding.memory_bytes += site.memory_bytes;
      holding.gpu_lacking_bytes -= std::min<int64_t>(GpuSpare(spec), 0);
      if (site.gpu) holding.gpu_memory_bytes = site.gpu->memory_bytes;
    }
    ++stage;
  }
  return holdings;
}

std::vector<NodeHolding> Cutter::Holdings(const StageSpec& shared, const Cut& cut) const {
  std::vector<NodeHolding> all;
  for (const Block& block : blocks_) {
    std::ranges::copy(HoldingsOf(shared, block, std::span(cut).subspan(block.first_stage, block.stages)),
                      std::back_inserter(all));
  }
  return all;
}

int Largest(int least, int most, const std::function<bool(int)>& holds) {
  if (most <= least || holds(most)) return std::max(least, most);
  while (most - least > 1) {
    const int middle = least + (most - least) / 2;
    (holds(middle) ? least : most) = middle;
  }
  return least;
}

}  // namespace caravan
