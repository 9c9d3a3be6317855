// Decides which weights `dense_type` converts. The planner and the worker both use it.
#pragma once

#include <string_view>
#include <vector>

#include "base/inference/types.h"
#include "model/model.h"

namespace caravan::model {

// Returns whether the weight's rows are whole blocks of `format`, and would be smaller in that format.
bool Shrinks(const Weight& weight, const kernels::Format& format);

// Returns the stage's always-active matrices that shrink in `format`. A head that is tied to the embedding is left out,
// and so are keys that are transposed while loading.
std::vector<const Weight*> WeightsToConvert(const Model& model, LayerRange layers, const kernels::Format& format);

// Returns a copy for estimating costs, in which those weights have their new format and size. `dense_type` is a
// format's name, or empty for no change.
Model WithDenseType(Model model, std::string_view dense_type);

}  // namespace caravan::model
