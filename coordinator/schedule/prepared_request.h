#pragma once

#include <vector>

#include "coordinator/engine.h"
#include "proto/step.h"

namespace caravan {

// A request with the work done that grows with its prompt and needs no scheduler, so that it holds up no step.
struct PreparedRequest {
  // `hash_pages` saves time later if the cluster has a disk cache.
  PreparedRequest(Request given, bool hash_pages = false);  // NOLINT(google-explicit-constructor)

  Request request;
  std::vector<SeenToken> seen;  // the prompt's tokens in ascending order, if it has a repetition penalty
  std::vector<CacheKey> page_keys;
};

}  // namespace caravan
