// Cuts a run of layers into consecutive parts.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "base/inference/types.h"

namespace caravan {

inline constexpr double kImpossible = std::numeric_limits<double>::infinity();

// Never negative, and kImpossible where that part cannot take those layers.
using PartCost = std::function<double(int part, LayerRange layers)>;

// Whether a part can cost less for a possible range than for a shorter one with the same start.
using CanDip = std::function<bool(int part)>;

// Lets the costliest part cost a share more than it must, for a cut whose parts' penalties have a smaller sum.
struct Preference {
  double slack = 0;
  PartCost penalty;  // much larger than a squared cost, which breaks ties
};

// The cut into `parts` non-empty ranges whose costliest part costs least, and among those the most even one. Empty if
// every cut is impossible. Parts whose costs cannot dip, which without `can_dip` are all, are searched faster.
std::vector<LayerRange> Partition(LayerRange whole, int parts, const PartCost& cost, const Preference& preference = {},
                                  const CanDip& can_dip = {});

}  // namespace caravan
