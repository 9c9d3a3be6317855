// How an expert cache's memory is divided. The planner and the worker both go by this.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/types.h"
#include "model/model.h"

namespace caravan::model {

// Equal slots, each of which holds any one of `experts`. Layers whose experts are of one size share a pool.
struct SlotPool {
  int64_t slot_bytes = 0;
  int experts = 0;
  int slots = 0;
};

class ExpertSlots {
 public:
  explicit ExpertSlots(const Model& model);

  // With room to read each tensor in whole disk blocks. 0 for a layer without routed experts.
  int64_t SlotBytes(int layer) const { return layers_[layer].slot_bytes; }

  // Every pool gets one slot, whatever the budget, and then the same share of its other experts.
  std::vector<SlotPool> Divide(LayerRange layers, int64_t budget_bytes) const;

  // What those pools take. It exceeds the budget only if that is too small to work, and is then the least that does.
  int64_t Bytes(LayerRange layers, int64_t budget_bytes) const;

 private:
  std::vector<SlotPool> layers_;
};

}  // namespace caravan::model
