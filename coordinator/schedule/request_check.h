#pragma once

#include "base/status.h"
#include "coordinator/engine.h"

namespace caravan::schedule {

// Refuses a request that can never run, with an error that is written for the client.
Status CheckRequest(const coordinator::Request& request, int vocabulary, int context);

}  // namespace caravan::schedule
