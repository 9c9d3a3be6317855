#include "coordinator/plan/layer_splitter.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "coordinator/plan/moves.h"
#include "model/memory/scratch.h"

namespace caravan::plan {
namespace {

// The stages are balanced for this workload.
constexpr int kTypicalChunk = 512;
constexpr int kTypicalDecodes = 16;
constexpr int kTypicalPosition = 1024;

// To move fewer weights, a running cluster's new split may be this much slower than the best.
constexpr double kReplanSlack = 0.1;

// Returns how many steps' activations a worker may have to hold. The scheduler keeps one more step in flight than there
// are stages, and all of them can queue at one slow worker. That worker also holds the output of the step that it is
// computing, and the transport holds a copy of one step on each of its links.
int TransitSteps(const Layout& layout) {
  const auto stages = static_cast<int>(layout.size());
  return stages == 1 ? 0 : stages + 3 + std::ranges::max_element(layout, {}, &SiteGroup::size)->size();
}

}  // namespace

LayerSplitter::LayerSplitter(ModelCosts& costs, Layout layout, std::vector<StageBlock> blocks)
    : costs_(&costs),
      layout_(std::move(layout)),
      blocks_(std::move(blocks)),
      overheads_{costs.Whole().memory.weight_count(), TransitSteps(layout_)} {
  const int decodes = CeilDiv(kTypicalDecodes, static_cast<int>(layout_.size()));
  prefill_ = CostsOf({kTypicalChunk, 1, kTypicalPosition});
  decode_ = CostsOf({decodes, decodes, kTypicalPosition});
}

LayerSplitter LayerSplitter::WithExpertCache(int64_t bytes) const {
  std::map<int, int> workers;
  for (const SiteGroup& group : layout_) {
    for (const Site& site : group.members) ++workers[site.node];
  }
  LayerSplitter other = *this;
  for (SiteGroup& group : other.layout_) {
    for (Site& site : group.members) site.expert_cache_bytes = CeilDiv(bytes, workers[site.node]);
  }
  return other;
}

// This uses the assumed link speed, so that the split does not vary with a measurement.
LayerSplitter::StepCosts LayerSplitter::CostsOf(const StepShape& step) const {
  StepCosts step_costs;
  double rate = 0;
  for (const SiteGroup& group : layout_)
    rate +=
        1 /
        step_costs.stages.emplace_back(*costs_, group, LinkSpeed(), step).Seconds({0, costs_->stored().LayerCount()});
  step_costs.balanced_seconds = 1 / rate;
  return step_costs;
}

// Returns the stage's time as a multiple of the perfectly balanced time, for prefill or decode, whichever is worse.
double LayerSplitter::RelativeTime(int stage, LayerRange layers, const ExpertOffload& homes) const {
  return std::max(prefill_.stages[stage].Seconds(layers, homes) / prefill_.balanced_seconds,
                  decode_.stages[stage].Seconds(layers, homes) / decode_.balanced_seconds);
}

const LayerSplit& LayerSplitter::SplitWithinBlock(const StageBlock& block, LayerRange layers) const {
  LayerSplit& split = block_splits_[{block.first_stage, layers.begin, layers.end}];
  if (split.empty())
    split = Partition(layers, block.stages, [&](int i, LayerRange stage_layers) {
      return RelativeTime(block.first_stage + i, stage_layers, {});
    });
  return split;
}

LayerSplit LayerSplitter::SplitAmongBlocks(const BlockCost& cost, const SecondaryGoal& secondary) const {
  const auto cost_if_allowed = [&](int i, LayerRange layers) {
    const StageBlock& block = blocks_[i];
    const bool allowed = layers.size() >= block.stages && block.layers.value_or(layers) == layers;
    return allowed ? cost(block, layers) : kInfeasible;
  };
  // One more layer shifts the boundaries inside a block, which can leave fewer layers on a GPU that is short of memory.
  const auto is_non_monotonic = [&](int i) {
    const auto stages = std::span(layout_).subspan(blocks_[i].first_stage, blocks_[i].stages);
    return stages.size() > 1 && std::ranges::any_of(stages, &SiteGroup::HasGpu);
  };
  const LayerSplit outer = Partition({0, costs_->stored().LayerCount()}, static_cast<int>(blocks_.size()),
                                     cost_if_allowed, secondary, is_non_monotonic);
  LayerSplit split;
  for (size_t i = 0; i < outer.size(); ++i)
    std::ranges::copy(SplitWithinBlock(blocks_[i], outer[i]), std::back_inserter(split));
  return split;
}

double LayerSplitter::RelativeTimeIfItFits(const StageSpec& shared, const StageBlock& block, LayerRange layers) const {
  if (WeightsExceedMemory(block, layers)) return kInfeasible;
  const LayerSplit& split = SplitWithinBlock(block, layers);
  if (std::ranges::any_of(MemoryOfBlock(shared, block, split), &NodeMemory::Shortfall)) return kInfeasible;
  double time = 0;
  for (int stage = block.first_stage; const LayerRange stage_layers : split) {
    time = std::max(time,
                    RelativeTime(stage, stage_layers, ExpertOffloadOf(*costs_, SpecsOf(shared, stage, stage_layers))));
    ++stage;
  }
  return time;
}

LayerSplit LayerSplitter::Fastest(const StageSpec& shared) const {
  return SplitAmongBlocks(
      [&](const StageBlock& block, LayerRange layers) { return RelativeTimeIfItFits(shared, block, layers); });
}

LayerSplit LayerSplitter::LeastMoved(const StageSpec& shared, const Plan& current) const {
  const auto moved_bytes = [&](int i, LayerRange layers) {
    double bytes = 0;
    for (int stage = blocks_[i].first_stage; const LayerRange stage_layers : SplitWithinBlock(blocks_[i], layers)) {
      for (const StageSpec& spec : SpecsOf(shared, stage, stage_layers)) {
        const Site& site = layout_[stage].members[spec.share.member];
        bytes += MovedBytes(*costs_, current, costs_->config().nodes[site.node].name, site.index, spec);
      }
      ++stage;
    }
    return bytes;
  };
  return SplitAmongBlocks(
      [&](const StageBlock& block, LayerRange layers) { return RelativeTimeIfItFits(shared, block, layers); },
      {kReplanSlack, moved_bytes});
}

LayerSplit LayerSplitter::ClosestToFitting(const StageSpec& shared) const {
  return SplitAmongBlocks([&](const StageBlock& block, LayerRange layers) {
    double shortfall = 0;
    for (const NodeMemory& usage : MemoryOfBlock(shared, block, SplitWithinBlock(block, layers)))
      shortfall += static_cast<double>(usage.Shortfall());
    return shortfall;
  });
}

// This is much cheaper than the full memory check, and decides most cases when there are many nodes.
bool LayerSplitter::WeightsExceedMemory(const StageBlock& block, LayerRange layers) const {
  int64_t memory_bytes = 0;
  for (const SiteGroup& group : std::span(layout_).subspan(block.first_stage, block.stages)) {
    for (const Site& site : group.members) {
      if (site.expert_cache_bytes > 0 || site.gpu) return false;
      memory_bytes += site.memory_bytes;
    }
  }
  return costs_->Whole().memory.WeightBytes(layers) > memory_bytes;
}

std::vector<StageSpec> LayerSplitter::SpecsOf(const StageSpec& shared, int stage, LayerRange layers) const {
  const SiteGroup& group = layout_[stage];
  const config::ClusterConfig& config = costs_->config();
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
    spec.nccl = config.gpu_link == config::GpuLink::kNccl;
    spec.device = DeviceKind::kCuda;
    spec.gpu = {site.gpu->index, bytes - kGpuContextBytes,
                takes_experts ? costs_->Of(spec.share).gpu.ExpertLayersWithin(spec, bytes) : 0};
  }
  return specs;
}

int64_t LayerSplitter::PlannedBytes(const StageSpec& spec) const {
  return costs_->Of(spec.share).memory.PlannedBytes(spec, overheads_) - ReleasedBytes(spec);
}

// Weights that are converted, sliced for a group, or read without mmap are all in RAM before the first is uploaded.
int64_t LayerSplitter::ReleasedBytes(const StageSpec& spec) const {
  if (spec.device == DeviceKind::kCpu || !spec.dense_type.empty() || spec.share.size() > 1 || spec.read_weights)
    return 0;
  const ShareCosts& member = costs_->Of(spec.share);
  const int64_t experts =
      spec.expert_cache_bytes == 0 ? member.memory.ExpertBytes(model::HybridLayers(member.model, spec)) : 0;
  return member.memory.LoadedBytes(spec) - experts -
         (spec.layers.begin == 0 ? model::EmbeddingCost(member.model).bytes : 0);
}

int64_t LayerSplitter::GpuSpare(const StageSpec& spec) const {
  if (spec.device == DeviceKind::kCpu) return 0;
  return spec.gpu.bytes + kGpuContextBytes - costs_->Of(spec.share).gpu.PlannedBytes(spec);
}

std::vector<NodeMemory> LayerSplitter::MemoryOfBlock(const StageSpec& shared, const StageBlock& block,
                                                     std::span<const LayerRange> split) const {
  std::vector<NodeMemory> usages;
  for (int stage = block.first_stage; const LayerRange layers : split) {
    for (const StageSpec& spec : SpecsOf(shared, stage, layers)) {
      const Site& site = layout_[stage].members[spec.share.member];
      if (usages.empty() || usages.back().node != site.node) usages.push_back({site.node, layers});
      NodeMemory& usage = usages.back();
      usage.layers.end = layers.end;
      usage.planned_bytes += PlannedBytes(spec);
      usage.memory_bytes += site.memory_bytes;
      usage.gpu_shortfall_bytes -= std::min<int64_t>(GpuSpare(spec), 0);
      if (site.gpu) usage.gpu_memory_bytes = site.gpu->memory_bytes;
    }
    ++stage;
  }
  return usages;
}

std::vector<NodeMemory> LayerSplitter::MemoryByNode(const StageSpec& shared, const LayerSplit& split) const {
  std::vector<NodeMemory> all;
  for (const StageBlock& block : blocks_) {
    std::ranges::copy(MemoryOfBlock(shared, block, std::span(split).subspan(block.first_stage, block.stages)),
                      std::back_inserter(all));
  }
  return all;
}

int Largest(int min, int max, const std::function<bool(int)>& predicate) {
  if (max <= min || predicate(max)) return std::max(min, max);
  while (max - min > 1) {
    const int middle = min + (max - min) / 2;
    (predicate(middle) ? min : max) = middle;
  }
  return min;
}

}  // namespace caravan::plan
