// Divides an expert cache's memory into slots. The planner and the worker both use it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/types.h"
#include "model/model.h"

namespace caravan::model {

// A pool of equal slots, each of which can hold any one of its `experts`. Layers whose experts have the same size share
// a pool.
struct SlotPool {
  int64_t slot_bytes = 0;
  int experts = 0;
  int slots = 0;
};

class ExpertSlots {
 public:
  explicit ExpertSlots(const Model& model);

  // Returns the size of a slot, with room to read each tensor in whole disk blocks, or 0 for a layer without routed
  // experts.
  int64_t SlotBytes(int layer) const { return layers_[layer].slot_bytes; }

  // Gives every pool one slot, whatever the budget, and then slots for the same fraction of its remaining experts.
  std::vector<SlotPool> Divide(LayerRange layers, int64_t budget_bytes) const;

  // Returns the size of those pools. If the budget is too small to work, the result is the smallest size that does.
  int64_t Bytes(LayerRange layers, int64_t budget_bytes) const;

 private:
  std::vector<SlotPool> layers_;
};

}  // namespace caravan::model
