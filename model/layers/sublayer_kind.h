// What every kind of token mixer and feed-forward says about itself.
//
// A kind is a struct in this folder, named in Layer (model/model.h). The planner, the scheduler, the loader and the
// quantizer know nothing of it but what these functions return. Its forward pass is a Sublayer in worker/layers/, and
// tests/worker/layer_kinds_test.cc checks that the two agree.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "base/inference/stage_spec.h"
#include "kernels/cache.h"
#include "model/weight.h"

namespace caravan::model {

class Partitioner;

// What a sublayer keeps of each sequence between steps. A shape with no heads means none.
struct SequenceMemory {
  kernels::CacheShape kv_cache;         // grows by pages, and can be cut back to any position
  kernels::DeltaShape recurrent_state;  // one slot, which can only go back to a snapshot
};

// The memory that a sublayer works in.
struct Scratch {
  // In floats for each token of a step.
  int64_t activations = 0;  // all that its forward pass takes from the Workspace
  int64_t cpu_kernel = 0;   // the most that one of its operations needs on a CPU
  int64_t gpu_kernel = 0;   // likewise on a GPU

  // The widest input of a product that a GPU takes in several parts, such as heads, with each part's padding.
  int64_t gpu_batched_input = 0;

  // For as long as it is loaded.
  int64_t copied_floats = 0;    // weights that are copied into another layout
  int64_t gpu_extra_bytes = 0;  // what its weights take on a GPU beyond their own sizes
};

// Multiply-adds for one token and one cached position.
struct AttentionCost {
  int64_t prompt = 0;  // the least that a prompt needs
  int64_t decode = 0;
};

template <class Kind>
concept SublayerKind = requires(const Kind& kind, const WeightVisitor& visit, const Partitioner& split, KvType kv_type,
                                const GroupShare& share) {
  // Visits each of its weights once.
  kind.ForEachWeight(visit);

  // Returns the shard that one member of a group holds. Every other function must work on a shard too.
  { kind.Split(split) } -> std::same_as<Kind>;

  // Returns the floats per token of each all-reduce inside the sublayer, in order, without the one for its output.
  { kind.InnerExchanges(share) } -> std::same_as<std::vector<int>>;

  { kind.MemoryPerSequence(kv_type) } -> std::same_as<SequenceMemory>;
  { kind.ScratchNeeded() } -> std::same_as<Scratch>;

  // Returns its work beyond the products with its weights, which ForEachWeight() accounts for.
  { kind.CostPerPosition() } -> std::same_as<AttentionCost>;

  // For `caravan inspect`.
  { kind.Describe() } -> std::same_as<std::string>;
};

}  // namespace caravan::model
