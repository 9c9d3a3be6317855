#include "coordinator/plan/partition.h"

#include <algorithm>
#include <compare>
#include <queue>
#include <utility>

namespace caravan {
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
struct Prefix {
  double cost = kImpossible;
  int last_begin = 0;
};

using Table = std::vector<std::vector<Prefix>>;  // by parts used, then by layers covered

Table EmptyTable(int parts, int layers) {
  Table table(parts + 1, std::vector<Prefix>(layers + 1));
  table[0][0].cost = 0;
  return table;
}

// Those that cost no more than the best cut's costliest part and its slack, in order, or none if there is no cut. The
// cheapest so far always grows by a layer next, so the long ranges, which take longest to cost, are seldom asked about.
std::vector<Candidate> Affordable(int layers, int parts, const PartCost& cost, double slack, const CanDip& can_dip) {
  using Entry = std::pair<double, Candidate>;  // with the cost of the costliest part up to it
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> open;
  Table worst = EmptyTable(parts, layers);
  const auto dips = [&](int part) { return can_dip && can_dip(part); };
  // The part's shortest possible range that ends after `passed`, or all such ranges if a longer one may cost less.
  const auto offer = [&](int part, int begin, int passed) {
    const int later_parts = parts - 1 - part;
    for (int end = std::max(passed + 1, later_parts == 0 ? layers : 0); end <= layers - later_parts; ++end) {
      const double own = cost(part, {begin, end});
      if (own == kImpossible) continue;
      open.emplace(std::max(worst[part][begin].cost, own), Candidate{part, begin, end, own});
      if (!dips(part)) return;
    }
  };

  std::vector<Candidate> candidates;
  offer(0, 0, 0);
  while (!open.empty() && open.top().first <= worst[parts][layers].cost * (1 + slack)) {
    const double so_far = open.top().first;
    const auto [part, begin, end, own] = candidates.emplace_back(open.top().second);
    open.pop();
    if (!dips(part)) offer(part, begin, end);
    if (worst[part + 1][end].cost != kImpossible) continue;
    worst[part + 1][end].cost = so_far;
    if (part + 1 < parts) offer(part + 1, end, end);
  }
  if (worst[parts][layers].cost == kImpossible) return {};
  std::ranges::sort(candidates);
  return candidates;
}

}  // namespace

std::vector<LayerRange> Partition(LayerRange whole, int parts, const PartCost& cost, const Preference& preference,
                                  const CanDip& can_dip) {
  const int layers = whole.size();
  const auto layers_of = [&](int begin, int end) { return LayerRange{whole.begin + begin, whole.begin + end}; };
  const auto cost_of = [&](int part, LayerRange own) { return cost(part, layers_of(own.begin, own.end)); };
  const std::vector<Candidate> candidates = Affordable(layers, parts, cost_of, preference.slack, can_dip);
  if (candidates.empty()) return {};

  Table sums = EmptyTable(parts, layers);
  for (const auto& [part, begin, end, own] : candidates) {
    const double penalty = preference.penalty ? preference.penalty(part, layers_of(begin, end)) : 0;
    const double sum = sums[part][begin].cost + penalty + own * own;
    if (sum <= sums[part + 1][end].cost) sums[part + 1][end] = {sum, begin};  // on a tie, the earlier parts take more
  }
  std::vector<LayerRange> cut(parts);
  for (int part = parts, end = layers; part > 0; --part) {
    const int begin = sums[part][end].last_begin;
    cut[part - 1] = layers_of(begin, end);
    end = begin;
  }
  return cut;
}

}  // namespace caravan
