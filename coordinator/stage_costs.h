// What any run of a model's layers costs in memory and time, quickly enough to ask about every run.
#pragma once

#include <cstdint>
#include <vector>

#include "base/stage_spec.h"
#include "model/expert_slots.h"
#include "model/weights.h"

namespace caravan {

// `model` must outlive it.
class StageCosts {
 public:
  StageCosts(const Model& model, int stages);

  // With the embedding on the first stage and the head on the last.
  int64_t WeightBytes(LayerRange layers) const;
  int64_t TokenBytes(LayerRange layers) const;
  int64_t ExpertTokenBytes(LayerRange layers) const;
  int64_t ExpertBytes(LayerRange layers) const;

  // Of the weights, those that are read while loading, and the room for those that are read on demand.
  int64_t LoadedBytes(const StageSpec& spec) const;
  int64_t ExpertCacheBytes(const StageSpec& spec) const;

  // The most that a worker's process holds.
  int64_t PlannedBytes(const StageSpec& spec) const;

  // The stage's part of the model's work, from 0 to 1. It is the mean of its part of the bytes that decoding reads and
  // of the arithmetic that a prompt needs; the head counts only in the first, since a prompt uses it once.
  double WorkShare(LayerRange layers) const;

 private:
  int64_t OfLayers(int64_t WeightCost::*figure, LayerRange layers) const;
  int64_t OfStage(int64_t WeightCost::*figure, LayerRange layers) const;

  const Model& model_;
  LayerRange all_;
  std::vector<WeightCost> before_;  // the sum over the layers before each
  WeightCost embedding_, head_;
  ExpertSlots slots_;
  bool tied_;
  int stages_;
  int64_t process_bytes_ = 0;
};

}  // namespace caravan
