// Estimates the RAM that any range of a model's layers needs, fast enough for the planner to try every range.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/stage_spec.h"
#include "model/memory/expert_slots.h"
#include "model/weights.h"

namespace caravan::plan {

// The parts of a worker's memory use that depend on the rest of the cluster.
struct ClusterOverheads {
  int64_t described_weights = 0;  // the number of Weights in the whole model's description
  int transit_steps = 0;          // the number of steps whose activations the worker may buffer at once
};

// `model` is the worker's share, and must outlive this object.
class StageCosts {
 public:
  StageCosts(const model::Model& model, const GroupShare& share);

  // The first two include the embedding on the first stage and the head on the last. TokenBytes() is what decoding one
  // token reads, and ExpertBytes() is the size of the routed experts.
  int64_t WeightBytes(LayerRange layers) const;
  int64_t TokenBytes(LayerRange layers) const;
  int64_t ExpertBytes(LayerRange layers) const;

  // These return the size of the weights that are read at load time, and of the cache for experts that are read on
  // demand.
  int64_t LoadedBytes(const StageSpec& spec) const;
  int64_t ExpertCacheBytes(const StageSpec& spec) const;

  // Returns the peak memory of the worker's process, including the page tables that the kernel keeps for it.
  int64_t PlannedBytes(const StageSpec& spec, const ClusterOverheads& overheads) const;

  int64_t weight_count() const { return weight_count_; }

 private:
  int64_t OfLayers(int64_t model::WeightCost::*figure, LayerRange layers) const;
  int64_t OfStage(int64_t model::WeightCost::*figure, LayerRange layers) const;
  int64_t StatsBytes(LayerRange layers) const;

  const model::Model& model_;
  std::vector<model::WeightCost> before_;  // prefix sums: entry i is the cost of the layers before layer i
  std::vector<int64_t> columns_before_;    // prefix sums of the columns of all weights
  std::vector<int64_t> overhead_before_;   // prefix sums of HugePageOverhead()
  model::WeightCost embedding_, head_;
  model::ExpertSlots slots_;
  bool tied_;
  int64_t weight_count_ = 0;
};

}  // namespace caravan::plan
