// Estimates a step's time on a stage, for any range of layers. The planner uses it to split layers and to predict
// speed.
#pragma once

#include <span>
#include <vector>

#include "base/net/link_speed.h"
#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"

namespace caravan::plan {

struct StepShape {
  int tokens = 1;
  int sequences = 1;       // each of which needs one row of logits
  int depth = 0;           // the mean position of its tokens
  bool contended = false;  // other stages compute at the same time
};

// Where a stage's routed experts are, if some are not in the same memory as the other weights.
struct ExpertOffload {
  int first_hybrid = 0;  // from this layer on, a GPU leaves them in RAM
  double miss_rate = 0;  // the expert cache's miss rate, if all experts are equally likely
};

// `specs` has one for each member.
ExpertOffload ExpertOffloadOf(ModelCosts& costs, std::span<const StageSpec> specs);

// Assumes that tokens are routed to experts uniformly at random. A group waits for its slowest member at each exchange.
class StageTimes {
 public:
  StageTimes(ModelCosts& costs, const SiteGroup& group, const LinkSpeed& network, const StepShape& step);

  double Seconds(LayerRange layers, const ExpertOffload& homes = {}) const;

 private:
  struct Sums {
    double resident = 0;
    double hybrid = 0;
    double disk = 0;  // the extra time if every expert misses the cache
  };

  std::vector<Sums> before_;  // prefix sums over the layers; the last layer includes the head's time
};

}  // namespace caravan::plan
