// A shared expert that the members of a group divide anew for each token (see GroupShare::even_out).
#pragma once

#include <vector>

#include "worker/layers/loader.h"
#include "worker/layers/workspace.h"

namespace caravan {

// Every member works out the same division from the token's own scores, so it takes no exchange, and does not depend on
// the token's company.
class PooledExpert {
 public:
  PooledExpert(Loader& loader, const RoutedMlp& mlp, Activation activation);

  // Adds the member's pieces. `scores` is the router's whole output.
  void AddTo(Rows sum, Rows in, Rows scores, Workspace space) const;

 private:
  // How many of the experts that a token chooses each member has.
  std::vector<int> Draws(const float* scores) const;

  Device& device_;
  Group& group_;
  const GroupShare& share_;
  const SharedPieces& pool_;
  const Routing& routing_;
  Activation activation_;
  std::vector<float> bias_;
  std::vector<int> holders_;  // the member that has each routed expert
  Experts* pieces_;
};

}  // namespace caravan
