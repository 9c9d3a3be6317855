// Helps Replan stay close to the running plan, so that it moves few weights.
#pragma once

#include <string>

#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"

namespace caravan::plan {

int LargestGroupSize(const Plan& plan);

// Regroups the workers of `fresh` into groups of at most `size`, without joining any workers that `current` has in
// different stages.
Layout RegroupLikeCurrent(const Layout& fresh, int size, const config::ClusterConfig& config, const Plan& current);

// Where a group has the same members as a group of `current`, gives them the shares that they have there.
Layout KeepShares(Layout layout, const config::ClusterConfig& config, const Plan& current);

// Returns the bytes of weights that a node's worker would have to load for `spec`. Weights that another worker on the
// same node holds count for much less.
double MovedBytes(ModelCosts& costs, const Plan& current, const std::string& node, int index, const StageSpec& spec);

// Returns the total over the workers of `next`.
double MovedBytes(ModelCosts& costs, const Plan& current, const Plan& next);

}  // namespace caravan::plan
