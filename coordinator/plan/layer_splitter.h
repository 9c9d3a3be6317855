// Splits the layers among the stages of a layout.
//
// A parameter named `shared` is a StageSpec with only the fields that are the same on every stage.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/cost/stage_times.h"
#include "coordinator/plan/layout.h"
#include "coordinator/plan/partition.h"

namespace caravan::plan {

// A layer split: the layers of each stage, in pipeline order.
using LayerSplit = std::vector<LayerRange>;

// The memory that a block's workers use on one node.
struct NodeMemory {
  int node = 0;
  LayerRange layers;
  int64_t planned_bytes = 0;
  int64_t memory_bytes = 0;         // the RAM that they have
  int64_t gpu_shortfall_bytes = 0;  // summed over their GPUs
  int64_t gpu_memory_bytes = 0;     // the size of one of their GPUs

  int64_t Shortfall() const { return std::max<int64_t>(0, planned_bytes - memory_bytes) + gpu_shortfall_bytes; }
};

// The search has two levels. It splits the layers among the blocks, because the memory limit applies to a whole node,
// and then splits each block's layers among its stages.
class LayerSplitter {
 public:
  // `costs` must outlive this object. `blocks` are StageBlocksOf(layout).
  LayerSplitter(ModelCosts& costs, Layout layout, std::vector<StageBlock> blocks);

  ModelCosts& costs() const { return *costs_; }
  const Layout& layout() const { return layout_; }

  // These return a copy with other costs, with other group shares, or with an expert cache of this size on every node.
  LayerSplitter With(ModelCosts& costs) const { return {costs, layout_, blocks_}; }
  LayerSplitter With(Layout layout) const { return {*costs_, std::move(layout), blocks_}; }
  LayerSplitter WithExpertCache(int64_t bytes) const;

  // Returns the split that fits in memory and whose slowest stage is fastest. It is empty if none fits.
  LayerSplit Fastest(const StageSpec& shared) const;
  bool Fits(const StageSpec& shared) const { return !Fastest(shared).empty(); }

  // Of the splits that are nearly as fast as the fastest, returns the one that moves the fewest weights from `current`.
  LayerSplit LeastMoved(const StageSpec& shared, const Plan& current) const;

  // Returns whether all the nodes together could hold the weights, not counting caches and scratch.
  bool HasRoomForWeights() const {
    return !WeightsExceedMemory({0, static_cast<int>(layout_.size())}, {0, costs_->stored().LayerCount()});
  }

  // Returns the split in which the largest memory shortfall of any block is smallest.
  LayerSplit ClosestToFitting(const StageSpec& shared) const;

  // Returns a spec for each member of the stage. A GPU takes the dense weights and the KV cache, and then the experts
  // of as many layers as fit.
  std::vector<StageSpec> SpecsOf(const StageSpec& shared, int stage, LayerRange layers) const;

  // See the fields of the same names in PlannedWorker.
  int64_t PlannedBytes(const StageSpec& spec) const;
  int64_t ReleasedBytes(const StageSpec& spec) const;

  // Returns the bytes that a worker leaves free on its GPU, which are negative if it does not fit.
  int64_t GpuSpare(const StageSpec& spec) const;

  std::vector<NodeMemory> MemoryByNode(const StageSpec& shared, const LayerSplit& split) const;

 private:
  using BlockCost = std::function<double(const StageBlock&, LayerRange)>;

  // Each stage's time for one kind of step, and the time that all would take if the layers could be balanced perfectly.
  struct StepCosts {
    std::vector<StageTimes> stages;
    double balanced_seconds = 0;
  };

  StepCosts CostsOf(const StepShape& step) const;
  double RelativeTime(int stage, LayerRange layers, const ExpertOffload& homes) const;
  const LayerSplit& SplitWithinBlock(const StageBlock& block, LayerRange layers) const;
  LayerSplit SplitAmongBlocks(const BlockCost& cost, const SecondaryGoal& secondary = {}) const;
  double RelativeTimeIfItFits(const StageSpec& shared, const StageBlock& block, LayerRange layers) const;
  std::vector<NodeMemory> MemoryOfBlock(const StageSpec& shared, const StageBlock& block,
                                        std::span<const LayerRange> split) const;
  bool WeightsExceedMemory(const StageBlock& block, LayerRange layers) const;

  ModelCosts* costs_;
  Layout layout_;
  std::vector<StageBlock> blocks_;
  ClusterOverheads overheads_;
  StepCosts prefill_, decode_;
  mutable std::map<std::tuple<int, int, int>, LayerSplit> block_splits_;  // memoized by first stage and layer range
};

// Binary-searches for the largest value up to `max` that satisfies `predicate`, which must be true for `min` and
// must stay false once it is false.
int Largest(int min, int max, const std::function<bool(int)>& predicate);

}  // namespace caravan::plan
