#pragma once

#include "base/status.h"
#include "coordinator/engine.h"

namespace caravan {

// Refuses a request that can never run, in words for the person who sent it.
Status CheckRequest(const Request& request, int vocabulary, int context);

}  // namespace caravan
