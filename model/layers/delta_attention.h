// Kimi Delta Attention (KDA): linear attention with a fixed-size recurrent state.
#pragma once

#include <string>
#include <vector>

#include "model/layers/sublayer_kind.h"

namespace caravan::model {

struct DeltaAttention {
  int heads = 0;
  int head_dim = 0;
  int conv_taps = 0;
  float decay_floor = 0;  // the lower bound of the log decay
  Weight query, key, value;
  Weight query_conv, key_conv, value_conv;  // [heads * head_dim, conv_taps]
  Weight decay_down, decay_up, decay_bias;
  Weight decay_rate;              // only its first `heads` values are used
  bool decay_rate_is_log = true;  // `decay_rate` holds A_log; otherwise -exp(A_log)
  Weight beta, gate;
  Norm output_norm;  // of each head
  Weight output;

  // See sublayer_kind.h.
  void ForEachWeight(const WeightVisitor& visit) const;
  DeltaAttention Split(const Partitioner& split) const;
  std::vector<int> InnerExchanges(const GroupShare& /*share*/) const { return {}; }
  SequenceMemory MemoryPerSequence(KvType kv_type) const;
  Scratch ScratchNeeded() const;
  AttentionCost AttentionWork() const;
  kernels::Rope PositionEncoding() const { return {}; }
  std::string Describe() const;
};

}  // namespace caravan::model
