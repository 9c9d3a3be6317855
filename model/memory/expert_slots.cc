#include "model/memory/expert_slots.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/files/uncached_file.h"
#include "model/weights.h"

namespace caravan::model {
namespace {

// Returns the room to read an expert's tensors in whole disk blocks, wherever in a block they start.
int64_t RoomFor(const Mlp& expert) {
  constexpr int64_t kBlock = UncachedFile::kAlignment;
  int64_t bytes = 0;
  for (const Extent& extent : ExtentsOf(expert)) {
    if (extent.bytes > 0) bytes += RoundUp(extent.bytes, kBlock) + kBlock;
  }
  return bytes;
}

}  // namespace

ExpertSlots::ExpertSlots(const Model& model) {
  for (const Layer& layer : model.layers) {
    SlotPool& pool = layers_.emplace_back();
    pool.experts = static_cast<int>(layer.RoutedExperts().size());
    for (const Mlp& expert : layer.RoutedExperts()) pool.slot_bytes = std::max(pool.slot_bytes, RoomFor(expert));
  }
}

std::vector<SlotPool> ExpertSlots::Divide(LayerRange layers, int64_t budget_bytes) const {
  std::vector<SlotPool> pools;
  for (int index = layers.begin; index < layers.end; ++index) {
    const SlotPool& layer = layers_[index];
    if (layer.experts == 0) continue;
    const auto pool = std::ranges::find(pools, layer.slot_bytes, &SlotPool::slot_bytes);
    if (pool == pools.end()) {
      pools.push_back(layer);
    } else {
      pool->experts += layer.experts;
    }
  }
  int64_t spare = budget_bytes;
  int64_t wanted = 0;
  for (const SlotPool& pool : pools) {
    spare -= pool.slot_bytes;
    wanted += (pool.experts - 1) * pool.slot_bytes;
  }
  for (SlotPool& pool : pools) {
    const int64_t others = pool.experts - 1;
    const int64_t more = others == 0 ? 0 : others * std::clamp<int64_t>(spare, 0, wanted) / wanted;
    pool.slots = static_cast<int>(1 + more);
    spare -= more * pool.slot_bytes;
    wanted -= others * pool.slot_bytes;
  }
  return pools;
}

int64_t ExpertSlots::Bytes(LayerRange layers, int64_t budget_bytes) const {
  int64_t bytes = 0;
  for (const SlotPool& pool : Divide(layers, budget_bytes)) bytes += pool.slots * pool.slot_bytes;
  return bytes;
}

}  // namespace caravan::model
