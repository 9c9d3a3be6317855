// A shared expert that the members of a group divide anew for each token, to balance their load
// (GroupShare::balance_shared_expert).
#pragma once

#include <span>
#include <vector>

#include "worker/layers/loader.h"
#include "worker/layers/workspace.h"

namespace caravan::worker {

// Every member works out the same division from the token's own choice of routed experts. So the division needs no
// exchange, and does not depend on the other tokens of the step.
class BalancedExpert {
 public:
  BalancedExpert(Loader& loader, const model::RoutedMlp& mlp, kernels::Activation activation);

  // Adds the outputs of the pieces that are assigned to this member.
  void AddTo(kernels::Rows sum, kernels::Rows in, kernels::ExpertChoices routed, Workspace space) const;

 private:
  // How many of a token's routed experts each member has.
  std::vector<int> LoadsOf(std::span<const float> experts) const;

  kernels::Device& device_;
  Group& group_;
  const GroupShare& share_;
  const model::SharedPieces& shared_;
  kernels::Activation activation_;
  std::vector<int> owners_;  // the member that has each routed expert
  kernels::Experts* pieces_;
};

}  // namespace caravan::worker
