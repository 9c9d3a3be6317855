// Which weights `dense_type` converts. The planner and the worker both go by this.
#pragma once

#include <string_view>
#include <vector>

#include "base/inference/types.h"
#include "model/model.h"

namespace caravan::model {

// Whether its rows are whole blocks of `format`, and smaller in it.
bool Shrinks(const Weight& weight, const kernels::Format& format);

// The stage's always-active matrices that shrink. A head that is also the embedding stays as it is, and so do keys that
// are transposed while loading.
std::vector<const Weight*> WeightsToConvert(const Model& model, LayerRange layers, const kernels::Format& format);

// A copy for counting costs, in which those weights have their new format and size. `dense_type` is a format's name, or
// empty for no change.
Model WithDenseType(Model model, std::string_view dense_type);

}  // namespace caravan::model
