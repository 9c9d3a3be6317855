// Why a plan cannot be made, and what would help.
#pragma once

#include <optional>

#include "coordinator/plan/cutter.h"
#include "coordinator/plan/plan.h"

namespace caravan {

// Describes the cut that comes nearest to fitting, for a layout in which none does. `fitting_group_size` is a
// `workers_per_stage` that is known to fit.
Status Refuse(const Cutter& cutter, std::optional<int> fitting_group_size);

// Fails if a worker's expert cache is too small to work.
Status CheckExpertCaches(const ClusterConfig& config, const Plan& plan);

}  // namespace caravan
