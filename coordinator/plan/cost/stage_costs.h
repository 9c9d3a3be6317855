// What any run of a model's layers takes of a worker's memory, quickly enough to ask about every run.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/stage_spec.h"
#include "model/memory/expert_slots.h"
#include "model/weights.h"

namespace caravan::plan {

// What a worker holds because of the rest of its cluster.
struct Surroundings {
  int64_t described_weights = 0;  // in the whole model
  int transit_steps = 0;          // whose activations it may hold at once
};

// `model` is the worker's share, and must outlive it.
class StageCosts {
 public:
  StageCosts(const model::Model& model, const GroupShare& share);

  // With the embedding on the first stage and the head on the last.
  int64_t WeightBytes(LayerRange layers) const;
  int64_t TokenBytes(LayerRange layers) const;
  int64_t ExpertBytes(LayerRange layers) const;

  // Of the weights, those that are read while loading, and the room for those that are read on demand.
  int64_t LoadedBytes(const StageSpec& spec) const;
  int64_t ExpertCacheBytes(const StageSpec& spec) const;

  // The most that the worker's process holds, and the kernel on its behalf.
  int64_t PlannedBytes(const StageSpec& spec, const Surroundings& surroundings) const;

  int64_t weight_count() const { return weight_count_; }

 private:
  int64_t OfLayers(int64_t model::WeightCost::*figure, LayerRange layers) const;
  int64_t OfStage(int64_t model::WeightCost::*figure, LayerRange layers) const;
  int64_t TallyBytes(LayerRange layers) const;

  const model::Model& model_;
  std::vector<model::WeightCost> before_;  // the sum over the layers before each
  std::vector<int64_t> columns_before_;    // likewise, of all weights
  std::vector<int64_t> overhang_before_;   // likewise, of the bytes that are mapped along with its own
  model::WeightCost embedding_, head_;
  model::ExpertSlots slots_;
  bool tied_;
  int64_t weight_count_ = 0;
};

}  // namespace caravan::plan
