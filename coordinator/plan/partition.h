// Solves the linear partition problem: splits a range of layers into consecutive parts, minimizing the largest cost.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "base/inference/types.h"

namespace caravan::plan {

inline constexpr double kInfeasible = std::numeric_limits<double>::infinity();

// Returns the cost of giving `layers` to `part`. It is never negative, and is kInfeasible if the part cannot take them.
using PartCost = std::function<double(int part, LayerRange layers)>;

// Returns whether a part's cost can fall when its range grows from the same start, among the feasible ranges.
using IsNonMonotonic = std::function<bool(int part)>;

// Lets the largest cost exceed the optimum by the fraction `slack`, in return for a smaller sum of penalties.
struct SecondaryGoal {
  double slack = 0;
  PartCost penalty;  // should dwarf the squared costs, which break ties
};

// Returns the split into `parts` non-empty ranges whose largest cost is smallest, and among those the most even one. It
// is empty if every split is infeasible. Costs are taken to be monotonic, which makes the search faster, except for the
// parts that `is_non_monotonic` names.
std::vector<LayerRange> Partition(LayerRange whole, int parts, const PartCost& cost,
                                  const SecondaryGoal& secondary = {}, const IsNonMonotonic& is_non_monotonic = {});

}  // namespace caravan::plan
