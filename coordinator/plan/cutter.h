// Cuts the layers among the stages of a layout.
//
// `shared` stands for the part of a StageSpec that is the same on every stage.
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

namespace caravan {

// Each stage's layers.
using Cut = std::vector<LayerRange>;

// What the workers of a block hold on one node.
struct NodeHolding {
  int node = 0;
  LayerRange layers;
  int64_t planned_bytes = 0;
  int64_t memory_bytes = 0;       // that they have
  int64_t gpu_lacking_bytes = 0;  // over all their GPUs
  int64_t gpu_memory_bytes = 0;   // of one of those

  int64_t Shortfall() const { return std::max<int64_t>(0, planned_bytes - memory_bytes) + gpu_lacking_bytes; }
};

// Searches on two levels: the layers among the blocks, since memory is a node's, and then a block's among its stages.
class Cutter {
 public:
  // `costs` must outlive it. `blocks` are the layout's.
  Cutter(ModelCosts& costs, Layout layout, std::vector<Block> blocks);

  ModelCosts& costs() const { return *costs_; }
  const Layout& layout() const { return layout_; }

  // The same, with another model, other shares, or an expert cache of this size on every node.
  Cutter With(ModelCosts& costs) const { return {costs, layout_, blocks_}; }
  Cutter With(Layout layout) const { return {*costs_, std::move(layout), blocks_}; }
  Cutter WithExpertCache(int64_t bytes) const;

  // Of the cuts that fit, the one whose slowest stage is fastest. Empty if none fits.
  Cut Fastest(const StageSpec& shared) const;
  bool Fits(const StageSpec& shared) const { return !Fastest(shared).empty(); }

  // Of those that are nearly as fast, the one that moves the fewest weights from where `current` has them.
  Cut LeastMoved(const StageSpec& shared, const Plan& current) const;

  // Whether all the nodes together have room for the weights alone.
  bool HasRoomForWeights() const {
    return !WeightsAloneExceed({0, static_cast<int>(layout_.size())}, {0, costs_->stored().LayerCount()});
  }

  // The cut whose worst shortfall is least.
  Cut Nearest(const StageSpec& shared) const;

  // One for each member. A GPU takes dense weights and cache, and then as many layers' experts as fit.
  std::vector<StageSpec> SpecsOf(const StageSpec& shared, int stage, LayerRange layers) const;

  // As in PlannedWorker.
  int64_t PlannedBytes(const StageSpec& spec) const;
  int64_t ReleasedBytes(const StageSpec& spec) const;

  // What a worker leaves of its GPU, which is negative if it does not fit.
  int64_t GpuSpare(const StageSpec& spec) const;

  std::vector<NodeHolding> Holdings(const StageSpec& shared, const Cut& cut) const;

 private:
  using BlockCost = std::function<double(const Block&, LayerRange)>;

  // A stage's time for a kind of step, and what that would be were the layers divided perfectly.
  struct Pace {
    std::vector<StageTimes> stages;
    double even_seconds = 0;
  };

  Pace PaceOf(const StepShape& step) const;
  double Load(int stage, LayerRange layers, const ExpertHomes& homes) const;
  const Cut& Within(const Block& block, LayerRange layers) const;
  Cut Among(const BlockCost& cost, const Preference& preference = {}) const;
  double LoadIfItFits(const StageSpec& shared, const Block& block, LayerRange layers) const;
  std::vector<NodeHolding> HoldingsOf(const StageSpec& shared, const Block& block,
                                      std::span<const LayerRange> cut) const;
  bool WeightsAloneExceed(const Block& block, LayerRange layers) const;

  ModelCosts* costs_;
  Layout layout_;
  std::vector<Block> blocks_;
  Surroundings surroundings_;
  Pace prompts_, streams_;
  mutable std::map<std::tuple<int, int, int>, Cut> inner_cuts_;  // by first stage, first layer and end
};

// The largest value up to `most` for which `holds` is true, given that it is for `least` and that it stays false.
int Largest(int least, int most, const std::function<bool(int)>& holds);

}  // namespace caravan
