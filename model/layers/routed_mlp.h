// A mixture of experts: a router, routed experts, and perhaps a shared expert.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/parameters.h"
#include "model/layers/mlp.h"
#include "model/layers/sublayer_kind.h"

namespace caravan::model {

// The projections into and out of the space that latent experts work in, which is narrower than the residual stream.
struct ExpertLatent {
  Weight down;
  Norm norm;
  Weight up;

  int Width() const { return norm.gain.cols; }
};

// A shared expert cut into equal pieces, whose outputs add up to its own. See GroupShare::balance_shared_expert.
struct SharedPieces {
  std::vector<Mlp> pieces;
  double cost = 0;  // of one piece, as a share of the cost of one routed expert

  // Returns the pieces that the member computes for one token, chosen so that all members finish at nearly the same
  // time. Member i has loads[i] of the token's routed experts.
  Slice AssignedTo(const GroupShare& share, std::span<const int> loads) const;
};

// The routed experts that a member of a group holds.
Slice ExpertsOf(const kernels::Routing& routing, const GroupShare& share);

struct RoutedMlp {
  kernels::Routing routing;
  Weight router;
  std::optional<Weight> selection_bias;
  int first_expert = 0;  // the layer's number for experts[0], which is 0 except in a member's share
  std::vector<Mlp> experts;
  std::optional<Mlp> shared;
  std::optional<ExpertLatent> latent;
  std::optional<SharedPieces> shared_pieces;  // in place of `shared`, in a group that evens out its work

  // See sublayer_kind.h.
  void ForEachWeight(const WeightVisitor& visit) const;
  RoutedMlp Split(const Partitioner& split) const;
  std::vector<int> InnerExchanges(const GroupShare& share) const;
  SequenceMemory MemoryPerSequence(KvType /*kv_type*/) const { return {}; }
  Scratch ScratchNeeded() const;
  AttentionCost AttentionWork() const { return kNoAttention; }
  std::string Describe() const;
};

}  // namespace caravan::model
