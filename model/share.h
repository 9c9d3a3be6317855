// How a model is sharded among the members of a tensor-parallel group. The planner and the worker both use it.
//
// A member has some of a mixer's heads and some of a feed-forward's intermediate values. It holds the rows of the
// matrices that produce them, and the columns of the matrix that projects them back to the residual stream, where the
// members' results are all-reduced. It has whole routed experts, and the rows of the embedding and the head for part of
// the vocabulary. All vectors are replicated, and so is the KV cache of a latent attention in which a member has a
// head.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/status.h"
#include "model/model.h"
#include "model/slice.h"

namespace caravan::model {

// Checks that the model has the spec's layers and that the spec's share is valid. The functions below need a valid
// share.
Status CheckStageSpec(const Model& model, const StageSpec& spec);

// Returns one member's shard as a Model, whose costs weights.h, scratch.h, dense_type.h and expert_slots.h compute like
// any other's. A slice of columns counts as the size of its copy. Head counts are the member's own, while `hidden`,
// `vocabulary` and Routing::experts stay the whole model's. Cuts fall on block boundaries, so a shard only approximates
// its part, and a small member may have nothing of a sublayer: no heads, no experts, or weights that are empty().
//
// `model` is as stored. Columns are cut so that they can be converted to `dense_type`, which all members agree on.
Model ShareOf(const Model& model, const GroupShare& share, std::string_view dense_type = {});

// Returns the member's part of the vocabulary, as rows of the embedding and the head.
Slice VocabularyOf(const Model& model, const GroupShare& share);

// Returns the floats per token of each of a layer's all-reduces, in order. A lone worker has none. Besides those, the
// first stage all-reduces `hidden` floats for the embedding, and the last gathers the logits on its leader. `model` may
// be a share.
std::vector<int> ExchangesOf(const Model& model, int layer, const GroupShare& share);

}  // namespace caravan::model
