#pragma once

#include "base/status.h"
#include "coordinator/engine.h"

namespace caravan {

// Refuses a request that can never run, with an error that is written for the client.
Status CheckRequest(const Request& request, int vocabulary, int context);

}  // namespace caravan
