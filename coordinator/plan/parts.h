// How the members of a group share its work.
#pragma once

#include "base/net/link_speed.h"
#include "coordinator/plan/cutter.h"

namespace caravan {

// Whether dividing the narrow matrices too is worth two more exchanges in a layer.
bool ShouldDivideAll(const Model& stored, const ClusterConfig& config, SiteGroup group, const LinkSpeed& network);

// Whether any group has members that differ, so that equal parts may not be the best.
bool HasUnequalMembers(const Layout& layout);

// Parts in proportion to the members' memory, which hold about the most.
Layout PartsByMemory(Layout layout);

// Parts in proportion to the members' speed, but for those whose memory allows less. `by_memory` has the layout that
// the function above gives.
Layout PartsBySpeed(const Cutter& by_memory);

}  // namespace caravan
