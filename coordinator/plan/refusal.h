// Errors that say why no plan can be made, and which settings would help.
#pragma once

#include <optional>

#include "coordinator/plan/layer_splitter.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

// For a layout in which no layer split fits, returns an error that describes the split that comes closest.
// `fitting_group_size` is a `workers_per_stage` that is known to fit, if there is one.
Status DoesNotFitError(const LayerSplitter& splitter, std::optional<int> fitting_group_size);

// Fails if a worker's expert cache is too small to work.
Status CheckExpertCaches(const config::ClusterConfig& config, const Plan& plan);

}  // namespace caravan::plan
