// Measures the speed of the CPU kernels on this machine. It uses a model's formats and shapes, but dummy weights.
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

// Measures the speed of `worker`. `node` describes all the workers that share its memory. If `node` has more threads,
// the probe also measures how the workers slow each other. It takes about a third of a second, or less for a small
// model.
StatusOr<NodeSpeed> ProbeSpeed(const ModelWork& work, const ProbeSite& worker, const ProbeSite& node);

}  // namespace caravan::plan
