// Times the CPU kernels on this machine, with a model's own formats and shapes and with no weights.
#pragma once

#include <vector>

#include "base/status.h"
#include "coordinator/plan/cost/speed.h"
#include "coordinator/plan/cost/work.h"

namespace caravan::plan {

struct ProbeSite {
  int threads = 1;
  std::vector<int> cpus;
};

// The speed of `worker`. `node` is all the workers that read the same memory; if it has more threads, the probe finds
// how they slow each other. Takes about a third of a second, and less for a small model.
StatusOr<NodeSpeed> ProbeSpeed(const ModelWork& work, const ProbeSite& worker, const ProbeSite& node);

}  // namespace caravan::plan
