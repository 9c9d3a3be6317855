// What every kind of token mixer and feed-forward says about itself.
//
// A kind is a struct in this folder, named in Layer (model/model.h). The planner, the scheduler, the loader and the
// quantizer learn about it from these functions; only the placement of routed experts reads RoutedMlp's fields. Its
// forward pass is a Sublayer in worker/layers/, and tests/worker/layer_kinds_test.cc checks that the two agree.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "base/inference/stage_spec.h"
#include "kernels/cache.h"
#include "kernels/parameters.h"
#include "model/weight.h"

namespace caravan::model {

class Partitioner;

// What a sublayer keeps of each sequence between steps. A shape with no heads means none.
struct SequenceMemory {
  kernels::CacheShape kv_cache;         // grows by pages, and can be cut back to any position
  kernels::DeltaShape recurrent_state;  // one slot, which can only go back to a snapshot
};

// A number that every kind must state, even if it is zero. Leaving it out of an initializer does not compile.
class Required {
 public:
  constexpr Required(int64_t value) : value_(value) {}
  constexpr operator int64_t() const { return value_; }

 private:
  int64_t value_;
};

// The memory that a sublayer works in.
struct Scratch {
  // In floats for each token of a step.
  Required activations;  // all that its forward pass takes from the Workspace
  Required cpu_kernel;   // the most that one of its operations needs on a CPU
  Required gpu_kernel;   // likewise on a GPU

  // The widest input of a product that a GPU takes in several parts, such as heads, with each part's padding.
  Required gpu_batched_input;

  // For as long as it is loaded.
  Required copied_floats;    // weights that are copied into another layout
  Required gpu_extra_bytes;  // what its weights take on a GPU beyond their own sizes
};

// Multiply-adds for one token.
struct AttentionCost {
  Required prompt;     // for each cached position: the least that a prompt needs
  Required decode;     // for each cached position
  Required recurrent;  // on the recurrent state, at any position
};

inline constexpr AttentionCost kNoAttention{.prompt = 0, .decode = 0, .recurrent = 0};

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
  { kind.AttentionWork() } -> std::same_as<AttentionCost>;

  // For `caravan inspect`.
  { kind.Describe() } -> std::same_as<std::string>;
};

// Only a token mixer may keep memory per sequence, or have an attention cost.
template <class Kind>
concept MixerKind = SublayerKind<Kind> && requires(const Kind& kind) {
  // Returns a Rope with no frequencies if it uses none.
  { kind.PositionEncoding() } -> std::same_as<kernels::Rope>;
};

}  // namespace caravan::model
