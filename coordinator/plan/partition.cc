#include "coordinator/plan/partition.h"

#include <algorithm>
#include <compare>
#include <queue>
#include <utility>

namespace caravan::plan {
namespace {

// A part and the layers that it might take, counted from the start of the whole.
struct Candidate {
  int part;
  int begin;
  int end;
  double cost;

  std::partial_ordering operator<=>(const Candidate&) const = default;
};

// The best way for the parts up to some part to cover the layers up to some layer.
struct BestPrefix {
  double cost = kInfeasible;
  int last_begin = 0;
};

using Table = std::vector<std::vector<BestPrefix>>;  // by parts used, then by layers covered

Table EmptyTable(int parts, int layers) {
  Table table(parts + 1, std::vector<BestPrefix>(layers + 1));
  table[0][0].cost = 0;
  return table;
}

// Returns, sorted, the candidates that cost no more than the best split's largest cost plus the slack, or none if no
// split is feasible. The search is best-first: the cheapest candidate so far is always the next to grow by a layer. So
// long ranges, whose costs take longest to compute, are seldom evaluated.
std::vector<Candidate> CandidatesWithinOptimum(int layers, int parts, const PartCost& cost, double slack,
                                               const IsNonMonotonic& is_non_monotonic) {
  using Entry = std::pair<double, Candidate>;  // keyed by the largest cost among it and the parts before it
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> frontier;
  Table bottleneck = EmptyTable(parts, layers);
  const auto non_monotonic = [&](int part) { return is_non_monotonic && is_non_monotonic(part); };
  // Enqueues the part's shortest feasible range that ends past `after`, or all such ranges if a longer may cost less.
  const auto enqueue = [&](int part, int begin, int after) {
    const int later_parts = parts - 1 - part;
    for (int end = std::max(after + 1, later_parts == 0 ? layers : 0); end <= layers - later_parts; ++end) {
      const double own = cost(part, {begin, end});
      if (own == kInfeasible) continue;
      frontier.emplace(std::max(bottleneck[part][begin].cost, own), Candidate{part, begin, end, own});
      if (!non_monotonic(part)) return;
    }
  };

  std::vector<Candidate> candidates;
  enqueue(0, 0, 0);
  while (!frontier.empty() && frontier.top().first <= bottleneck[parts][layers].cost * (1 + slack)) {
    const double so_far = frontier.top().first;
    const auto [part, begin, end, own] = candidates.emplace_back(frontier.top().second);
    frontier.pop();
    if (!non_monotonic(part)) enqueue(part, begin, end);
    if (bottleneck[part + 1][end].cost != kInfeasible) continue;
    bottleneck[part + 1][end].cost = so_far;
    if (part + 1 < parts) enqueue(part + 1, end, end);
  }
  if (bottleneck[parts][layers].cost == kInfeasible) return {};
  std::ranges::sort(candidates);
  return candidates;
}

}  // namespace

std::vector<LayerRange> Partition(LayerRange whole, int parts, const PartCost& cost, const SecondaryGoal& secondary,
                                  const IsNonMonotonic& is_non_monotonic) {
  const int layers = whole.size();
  const auto layers_of = [&](int begin, int end) { return LayerRange{whole.begin + begin, whole.begin + end}; };
  const auto cost_of = [&](int part, LayerRange own) { return cost(part, layers_of(own.begin, own.end)); };
  const std::vector<Candidate> candidates =
      CandidatesWithinOptimum(layers, parts, cost_of, secondary.slack, is_non_monotonic);
  if (candidates.empty()) return {};

  Table sums = EmptyTable(parts, layers);
  for (const auto& [part, begin, end, own] : candidates) {
    const double penalty = secondary.penalty ? secondary.penalty(part, layers_of(begin, end)) : 0;
    const double sum = sums[part][begin].cost + penalty + own * own;
    if (sum <= sums[part + 1][end].cost) sums[part + 1][end] = {sum, begin};  // On a tie, earlier parts take more.
  }
  std::vector<LayerRange> split(parts);
  for (int part = parts, end = layers; part > 0; --part) {
    const int begin = sums[part][end].last_begin;
    split[part - 1] = layers_of(begin, end);
    end = begin;
  }
  return split;
}

}  // namespace caravan::plan
