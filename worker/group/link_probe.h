// Measures a link's latency and bandwidth with the all-reduce that a group would run on it.
#pragma once

#include "base/net/link_speed.h"
#include "base/status.h"
#include "worker/group/exchange.h"

namespace caravan::worker {

// Both members of a group of two must call it. It takes about a tenth of a second, or a few round trips on a slower
// link.
StatusOr<LinkSpeed> MeasureLink(Exchange& pair);

// Measures loopback TCP between two threads, for nodes that are all on this machine.
StatusOr<LinkSpeed> MeasureLoopback();

}  // namespace caravan::worker
