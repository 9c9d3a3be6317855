// Multi-head latent attention (MLA).
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/parameters.h"
#include "model/layers/sublayer_kind.h"

namespace caravan::model {

struct LatentAttention {
  int heads = 0;
  int latent_dim = 0;
  int nope_dim = 0;  // a head's query is `nope_dim` values, then `rope_dim`
  int rope_dim = 0;
  int value_dim = 0;
  float softmax_scale = 0;
  kernels::Rope rope;
  Weight query_down;
  Norm query_norm;
  Weight query_up;
  Weight kv_down;
  Norm kv_norm;
  std::vector<Weight> key_up;  // by head: [latent_dim, nope_dim] if `key_up_transposed`, else [nope_dim, latent_dim]
  bool key_up_transposed = false;
  std::vector<Weight> value_up;  // by head: [value_dim, latent_dim]
  std::optional<Weight> gate;    // its sigmoid multiplies the heads' output
  Weight output;

  int QueryRank() const { return query_norm.gain.cols; }

  // See sublayer_kind.h.
  void ForEachWeight(const WeightVisitor& visit) const;
  LatentAttention Split(const Partitioner& split) const;
  std::vector<int> InnerExchanges(const GroupShare& share) const;
  SequenceMemory MemoryPerSequence(KvType kv_type) const;
  Scratch ScratchNeeded() const;
  AttentionCost AttentionWork() const;
  kernels::Rope PositionEncoding() const { return rope; }
  std::string Describe() const;
};

}  // namespace caravan::model
