// The speed of a whole plan, from the times of its stages.
#pragma once

#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

// For the tests that `caravan bench` runs by default, and for 16 streams. `layout` is the plan's, with any speeds.
Prediction Predict(ModelCosts& costs, const Layout& layout, const Plan& plan, const LinkSpeed& network);

}  // namespace caravan::plan
