#include "worker/layers/pooled_expert.h"

#include <algorithm>

#include "kernels/cpu/routing.h"
#include "model/share.h"

namespace caravan {

PooledExpert::PooledExpert(Loader& loader, const RoutedMlp& mlp, Activation activation)
    : device_(loader.device()),
      group_(loader.group()),
      share_(loader.spec().share),
      pool_(*mlp.shared_pieces),
      routing_(mlp.routing),
      activation_(activation),
      bias_(mlp.selection_bias ? loader.Decode(*mlp.selection_bias) : std::vector<float>(routing_.experts)),
      pieces_(loader.LoadAsExperts(pool_.pieces)) {
  GroupShare peer = share_;
  for (peer.member = 0; peer.member < peer.size(); ++peer.member) {
    holders_.resize(ExpertsOf(routing_, peer).end(), peer.member);
  }
}

// The pieces run as routed experts do, in one job. A token chooses those of its pieces that are this member's, with a
// weight of exactly 1, and for the rest of its choices as many experts that nobody has.
void PooledExpert::AddTo(Rows sum, Rows in, Rows scores, Workspace space) const {
  constexpr float kSure = 64;  // its sigmoid rounds to 1
  const int count = static_cast<int>(pool_.pieces.size());
  const Routing choosing{.experts = 2 * count, .used = count};

  // A prompt's tokens are many enough to even each other out.
  const std::span<const float> step_scores = group_.Fetch(scores.Slice(0, scores.decode_count));
  const Slice usual = PiecesOf(pool_, std::vector<int>(share_.size()), share_);

  const Rows wishes = space.Take(in, choosing.experts);
  std::vector<float> host(static_cast<size_t>(wishes.count) * wishes.width);
  for (int64_t row = 0; row < in.count; ++row) {
    const Slice own = row < in.decode_count ? PiecesOf(pool_, Draws(&step_scores[row * scores.width]), share_) : usual;
    float* wish = &host[row * wishes.width];
    std::fill_n(wish, count, -kSure);
    std::fill_n(wish + own.first, own.count, kSure);
  }
  device_.Write(host, wishes);
  device_.AddExperts(in, wishes, nullptr, choosing, *pieces_, activation_, sum);
}

std::vector<int> PooledExpert::Draws(const float* scores) const {
  std::vector<cpu::Choice> chosen(routing_.used);
  cpu::Route(routing_, scores, bias_.data(), chosen);
  std::vector<int> draws(share_.size());
  for (const cpu::Choice& choice : chosen) ++draws[holders_[choice.expert]];
  return draws;
}

}  // namespace caravan
