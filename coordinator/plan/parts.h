// Chooses how a group's members divide their stage's work: the fields of GroupShare.
#pragma once

#include "base/net/link_speed.h"
#include "coordinator/plan/layer_splitter.h"

namespace caravan::plan {

// Returns whether dividing even the narrow matrices among the members is worth two more exchanges in each layer.
bool ShouldDivideAll(const model::Model& stored, const config::ClusterConfig& config, SiteGroup group,
                     const LinkSpeed& network);

// Returns whether any group has members that differ, so that equal parts may not be the best.
bool HasUnequalMembers(const Layout& layout);

// Gives the members parts in proportion to their memory. That fits about the largest model.
Layout PartsByMemory(Layout layout);

// Gives the members parts in proportion to their speed, as far as each one's memory allows. `by_memory` must have the
// layout that PartsByMemory returns.
Layout PartsBySpeed(const LayerSplitter& by_memory);

}  // namespace caravan::plan
