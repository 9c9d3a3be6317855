#include "worker/layers/balanced_expert.h"

#include <algorithm>
#include <numeric>

namespace caravan::worker {

BalancedExpert::BalancedExpert(Loader& loader, const model::RoutedMlp& mlp, kernels::Activation activation)
    : device_(loader.device()),
      group_(loader.group()),
      share_(loader.spec().share),
      shared_(*mlp.shared_pieces),
      activation_(activation),
      pieces_(loader.LoadAsExperts(shared_.pieces)) {
  GroupShare peer = share_;
  for (peer.member = 0; peer.member < peer.size(); ++peer.member) {
    owners_.resize(model::ExpertsOf(mlp.routing, peer).end(), peer.member);
  }
}

// The pieces run as experts do, in one operation, each with a weight of 1.
void BalancedExpert::AddTo(kernels::Rows sum, kernels::Rows in, kernels::ExpertChoices routed, Workspace space) const {
  // Only decode rows are divided one by one. A prompt has enough tokens for the members' loads to even out.
  const std::span<const float> decode_experts = group_.ReadToHost(routed.experts.Slice(0, in.decode_count));
  const model::Slice for_prefill = shared_.AssignedTo(share_, std::vector<int>(share_.size()));

  const size_t count = shared_.pieces.size();
  const size_t top_k = routed.top_k();
  std::vector<float> pieces(in.count * count, kernels::ExpertChoices::kNone);
  for (int row = 0; row < in.count; ++row) {
    const model::Slice own = row < in.decode_count
                                 ? shared_.AssignedTo(share_, LoadsOf(decode_experts.subspan(row * top_k, top_k)))
                                 : for_prefill;
    float* first = &pieces[row * count];
    std::iota(first, first + own.count, own.first);
  }

  const kernels::ExpertChoices choices = space.TakeChoices(in, static_cast<int>(count));
  device_.Write(pieces, choices.experts);
  device_.Write(std::vector<float>(pieces.size(), 1), choices.weights);
  device_.AddExperts(in, choices, *pieces_, activation_, sum);
}

std::vector<int> BalancedExpert::LoadsOf(std::span<const float> experts) const {
  std::vector<int> loads(share_.size());
  for (const float expert : experts) ++loads[owners_[static_cast<size_t>(expert)]];
  return loads;
}

}  // namespace caravan::worker
