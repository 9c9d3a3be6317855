// What a new plan changes of the one that is running.
#pragma once

#include <string>

#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"

namespace caravan {

// The members of the largest group.
int LargestGroup(const Plan& plan);

// The workers of `fresh` in groups of at most `size`, none of which joins workers that `current` has in different
// stages.
Layout KeepGroups(const Layout& fresh, int size, const ClusterConfig& config, const Plan& current);

// Gives each group that has the same members as one of `current` the shares that they have there.
Layout KeepShares(Layout layout, const ClusterConfig& config, const Plan& current);

// The weights that a node's worker would have to load, counting those that another of its workers holds for less.
double MovedBytes(ModelCosts& costs, const Plan& current, const std::string& node, int index, const StageSpec& spec);

double MovedBytes(ModelCosts& costs, const Plan& current, const Plan& next);

}  // namespace caravan
