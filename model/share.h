// How the members of a group divide a model. The planner and the worker both go by this.
//
// A member has some of a mixer's heads and some of a feed-forward's inner values: the rows of the matrices that make
// them, and the columns of the matrix that takes them back to the residual stream, where the members' results are
// added. It has whole routed experts, and the rows of the embedding and the head for some of the vocabulary. Every
// member has all the vectors, and the whole cache of a latent attention in which it has a head.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/status.h"
#include "model/model.h"
#include "model/slice.h"

namespace caravan::model {

// Whether the model has the spec's layers, and its share is a member's. The functions below need a share that passes.
Status CheckPart(const Model& model, const StageSpec& spec);

// The model as one member sees it, which weights.h, scratch.h, dense_type.h and expert_slots.h cost like any other; a
// copy of columns counts as the weight's bytes. Counts of heads are the member's own, while `hidden`, `vocabulary` and
// Routing::experts stay the model's. Cuts fall on block boundaries, so parts are only approached, and a small member
// may have nothing of a sublayer: no heads, no experts, or weights that are empty().
//
// `model` is as stored. Columns are cut so that they can be converted to `dense_type`, which all members agree on.
Model ShareOf(const Model& model, const GroupShare& share, std::string_view dense_type = {});

// The member's tokens, as rows of the embedding and the head.
Slice VocabularyOf(const Model& model, const GroupShare& share);

// The floats for each token in each sum that the members form in a layer, one after another. A lone worker forms none.
// Besides those, the first stage sums `hidden` floats for the embedding, and the last brings logits to its leader.
// `model` may be a share.
std::vector<int> ExchangesOf(const Model& model, int layer, const GroupShare& share);

}  // namespace caravan::model
