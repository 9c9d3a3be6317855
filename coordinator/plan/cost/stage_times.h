// How long a step takes on a stage, for any run of layers. The planner cuts by this, and predicts by it.
#pragma once

#include <span>
#include <vector>

#include "base/net/link_speed.h"
#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"

namespace caravan::plan {

struct StepShape {
  int tokens = 1;
  int sequences = 1;     // each of which needs one row of logits
  int depth = 0;         // the mean position of its tokens
  bool crowded = false;  // other stages compute meanwhile
};

// Where a stage's routed experts are, when not all are beside the other weights.
struct ExpertHomes {
  int first_hybrid = 0;  // from this layer on, a GPU leaves them in RAM
  double missed = 0;     // the share of reads that an expert cache misses, were all experts equally likely
};

// `specs` has one for each member.
ExpertHomes HomesOf(ModelCosts& costs, std::span<const StageSpec> specs);

// Tokens are taken to choose their experts at random. A group waits for its slowest member at each exchange.
class StageTimes {
 public:
  StageTimes(ModelCosts& costs, const SiteGroup& group, const LinkSpeed& network, const StepShape& step);

  double Seconds(LayerRange layers, const ExpertHomes& homes = {}) const;

 private:
  struct Sums {
    double resident = 0;
    double hybrid = 0;
    double disk = 0;  // more, if every expert is a miss
  };

  std::vector<Sums> before_;  // over the layers before each; the last layer has the head's time too
};

}  // namespace caravan::plan
