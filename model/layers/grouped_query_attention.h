// Grouped-query attention (GQA), of which multi-head attention is a special case.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/parameters.h"
#include "model/layers/sublayer_kind.h"

namespace caravan::model {

struct GroupedQueryAttention {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float softmax_scale = 0;
  kernels::Rope rope;
  Weight query, key, value, output;
  std::optional<Weight> query_bias, key_bias, value_bias;
  std::optional<Norm> query_norm, key_norm;  // of each head, before RoPE

  // See sublayer_kind.h.
  void ForEachWeight(const WeightVisitor& visit) const;
  GroupedQueryAttention Split(const Partitioner& split) const;
  std::vector<int> InnerExchanges(const GroupShare& /*share*/) const { return {}; }
  SequenceMemory MemoryPerSequence(KvType kv_type) const;
  Scratch ScratchNeeded() const;
  AttentionCost AttentionWork() const;
  kernels::Rope PositionEncoding() const { return rope; }
  std::string Describe() const;
};

}  // namespace caravan::model
