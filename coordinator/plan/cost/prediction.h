// Predicts the throughput of a whole plan from the times of its stages.
#pragma once

#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

// Predicts the tests that `caravan bench` runs by default, and decode for 16 streams. `layout` must be the plan's, but
// may have other speeds.
Prediction Predict(ModelCosts& costs, const Layout& layout, const Plan& plan, const LinkSpeed& network);

}  // namespace caravan::plan
