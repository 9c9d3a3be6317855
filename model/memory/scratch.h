// The memory that a model or a stage needs besides its weights, computed from what each layer reports. For a member of
// a group, `model` is its share.
#pragma once

#include <cstdint>

#include "base/inference/stage_spec.h"
#include "kernels/cache.h"
#include "model/model.h"

namespace caravan::model {

// Returns whether any layer has a recurrent state. A sequence can then be rolled back only to a snapshot of that state.
bool IsRecurrent(const Model& model);

// Returns the attention cost, summed over all the layers.
AttentionCost AttentionWork(const Model& model);

// For a stage on a GPU, returns the layers at the end of the stage whose routed experts stay in RAM.
LayerRange HybridLayers(const Model& model, const StageSpec& spec);

// Returns the size of the KV cache pages and the recurrent state slots. Their memory is committed on first use.
int64_t CacheBytes(const Model& model, const StageSpec& spec);

// Returns whether the stage runs decode loops (Segment::loop). A GPU then has its own copy of the embedding.
bool HasLoops(const Model& model, const StageSpec& spec);

// The last stage computes logits for this many rows at a time.
inline constexpr int kLogitRows = 64;

// Returns an upper bound on the floats of activations that the forward pass holds at once.
int64_t ActivationFloats(const Model& model, const StageSpec& spec);

// Returns the floats in the largest exchange between the members of the stage's group. They pass through host memory.
int64_t LargestExchange(const Model& model, const StageSpec& spec);

// Returns an upper bound on all other working memory: the activations, the largest exchange, the kernels' buffers, and
// the few weights that are copied to another layout. Its running time depends on the number of layers, not of experts.
int64_t WorkingBytes(const Model& model, const StageSpec& spec);

}  // namespace caravan::model
