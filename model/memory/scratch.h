// What a model or a stage needs besides its weights, from what each of its layers says it needs. For a member of a
// group, `model` is its share.
#pragma once

#include <cstdint>

#include "base/inference/stage_spec.h"
#include "kernels/cache.h"
#include "model/model.h"

namespace caravan::model {

// Whether any layer has a recurrent state. A sequence can then go back only to a snapshot of it.
bool IsRecurrent(const Model& model);

// Summed over all the layers.
AttentionCost CostPerPosition(const Model& model);

// The stage's layers from the first whose routed experts stay in RAM, for a stage on a GPU.
LayerRange HybridLayers(const Model& model, const StageSpec& spec);

// The page pool and every slot's recurrent state. Memory is taken as they are first used.
int64_t CacheBytes(const Model& model, const StageSpec& spec);

// Whether the stage takes segments with a loop. On a GPU it then has its own copy of the embedding.
bool HasLoops(const Model& model, const StageSpec& spec);

// The last stage computes logits for this many rows at a time.
inline constexpr int kLogitRows = 64;

// A bound on the floats that the forward pass holds at once.
int64_t ActivationFloats(const Model& model, const StageSpec& spec);

// The floats in the largest exchange between the members of its group, which pass through host memory.
int64_t LargestExchange(const Model& model, const StageSpec& spec);

// A bound on all else that computing needs: both of those, the kernels' buffers, and the few weights that are copied to
// another layout. Takes time in proportion to the layers, not the experts.
int64_t WorkingBytes(const Model& model, const StageSpec& spec);

}  // namespace caravan::model
