// Measures a link as a group would use it.
#pragma once

#include "base/net/link_speed.h"
#include "base/status.h"
#include "worker/group/exchange.h"

namespace caravan {

// Both members of a group of two call it. It takes about a tenth of a second, or a few round trips on a slower link.
StatusOr<LinkSpeed> MeasureLink(Exchange& pair);

// The same between two threads, for nodes that are all on this machine.
StatusOr<LinkSpeed> MeasureLoopback();

}  // namespace caravan
