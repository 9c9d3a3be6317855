#include "kernels/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace caravan::cpu {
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

}  // namespace

void Route(const Routing& routing, const float* router_output, const float* bias, std::span<Choice> chosen) {
  std::vector<float> scores(router_output, router_output + routing.experts);
  if (routing.score == Routing::Score::kSigmoid) {
    for (float& score : scores) score = 1 / (1 + std::exp(-score));
  } else {
    const float largest = *std::max_element(scores.begin(), scores.end());
    float total = 0;
    for (float& score : scores) total += score = std::exp(score - largest);
    for (float& score : scores) score /= total;
  }

  std::vector<float> ranks(routing.experts);
  for (int expert = 0; expert < routing.experts; ++expert) {
    const float rank = scores[expert] + (bias == nullptr ? 0 : bias[expert]);
    ranks[expert] = std::isnan(rank) ? kExcluded : rank;  // NaN has no order; it surfaces in the logits
  }
  if (routing.groups > 1) ExcludeWeakGroups(routing, ranks);

  const std::vector<int> best = Best(ranks, routing.used);
  float total = 0;
  for (const int expert : best) total += scores[expert];
  const float scale = routing.normalize ? routing.scale / (total + 1e-20F) : routing.scale;
  for (size_t i = 0; i < best.size(); ++i) chosen[i] = {best[i], scores[best[i]] * scale};
}

}  // namespace caravan::cpu
