#pragma once

#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/prefix_identity.h"
#include "proto/step.h"

namespace caravan::schedule {

// A request together with the preprocessing whose cost grows with the prompt. The submitting thread does that work,
// outside the scheduler, so that a long prompt delays no step.
struct PreparedRequest {
  // Set `hash_pages` if the cluster has a disk cache. Otherwise the scheduler hashes the pages when it needs their
  // keys.
  PreparedRequest(coordinator::Request given, bool hash_pages = false);  // NOLINT(google-explicit-constructor)

  coordinator::Request request;
  std::vector<SeenToken> seen;  // the prompt's distinct tokens in ascending order, if it has a repetition penalty
  PageKeys page_keys;
};

}  // namespace caravan::schedule
