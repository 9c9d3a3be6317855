#include "kernels/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

namespace caravan::kernels::cpu {
namespace {

constexpr float kExcluded = -std::numeric_limits<float>::infinity();

// The indices of the `count` largest values.
std::vector<int> Best(std::span<const float> values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int a, int b) { return values[a] != values[b] ? values[a] > values[b] : a < b; });
  order.resize(count);
  return order;
}

void ExcludeWeakGroups(const Routing& routing, std::span<float> ranks) {
  const size_t size = ranks.size() / routing.groups;
  std::vector<float> strengths(routing.groups);
  for (int group = 0; group < routing.groups; ++group) {
    const auto members = ranks.subspan(group * size, size);
    for (const int member : Best(members, size > 1 ? 2 : 1)) strengths[group] += members[member];
  }
  const std::vector<int> order = Best(strengths, routing.groups);
  for (const int group : std::span(order).subspan(routing.kept_groups))
    std::fill_n(&ranks[group * size], size, kExcluded);
}

void ToScores(Routing::Score score, std::span<float> logits) {
  switch (score) {
    case Routing::Score::kSigmoid:
      for (float& logit : logits) logit = 1 / (1 + std::exp(-logit));
      return;
    case Routing::Score::kSoftmax:
      const float largest = *std::max_element(logits.begin(), logits.end());
      float total = 0;
      for (float& logit : logits) total += logit = std::exp(logit - largest);
      for (float& logit : logits) logit /= total;
      return;
  }
}

}  // namespace

void Route(const Routing& routing, const float* logits, const float* bias, float* experts, float* weights) {
  std::vector<float> scores(logits, logits + routing.experts);
  ToScores(routing.score, scores);

  std::vector<float> ranks(routing.experts);
  for (int expert = 0; expert < routing.experts; ++expert) {
    const float rank = scores[expert] + (bias == nullptr ? 0 : bias[expert]);
    ranks[expert] = std::isnan(rank) ? kExcluded : rank;  // NaN cannot be sorted; it still reaches the logits
  }
  if (routing.groups > 1) ExcludeWeakGroups(routing, ranks);

  const std::vector<int> best = Best(ranks, routing.top_k);
  float total = 0;
  for (const int expert : best) total += scores[expert];
  const float scale = routing.normalize ? routing.scale / (total + 1e-20F) : routing.scale;
  for (const int expert : best) {
    *experts++ = static_cast<float>(expert);
    *weights++ = scores[expert] * scale;
  }
}

}  // namespace caravan::kernels::cpu
