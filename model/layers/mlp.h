// A gated feed-forward: a dense layer, or one expert.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "model/layers/sublayer_kind.h"
#include "model/slice.h"

namespace caravan::model {

struct Mlp {
  Weight gate, up, down;

  std::array<const Weight*, 3> Matrices() const { return {&gate, &up, &down}; }

  // The feed-forward of only these inner values. The outputs of such slices add up to the whole's.
  Mlp InnerSlice(Slice inner) const;

  // See sublayer_kind.h.
  void ForEachWeight(const WeightVisitor& visit) const;
  Mlp Split(const Partitioner& split) const;
  std::vector<int> InnerExchanges(const GroupShare& /*share*/) const { return {}; }
  SequenceMemory MemoryPerSequence(KvType /*kv_type*/) const { return {}; }
  Scratch ScratchNeeded() const;
  AttentionCost AttentionWork() const { return kNoAttention; }
  std::string Describe() const;
};

}  // namespace caravan::model
