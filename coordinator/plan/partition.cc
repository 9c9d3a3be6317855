#include "coordinator/plan/partition.h"

#include <algorithm>

namespace caravan {
namespace {

// A part and the layers that it might take, counted from the start of the whole.
struct Candidate {
  int part;
  int begin;
  int end;
  double cost;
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

void Offer(Table& table, const Candidate& candidate, double cost) {
  Prefix& prefix = table[candidate.part + 1][candidate.end];
  if (cost <= prefix.cost) prefix = {cost, candidate.begin};  // on a tie, the earlier parts take more
}

}  // namespace

std::vector<LayerRange> Partition(LayerRange whole, int parts, const PartCost& cost, const Preference& preference) {
  const int layers = whole.size();
  const auto layers_of = [&](int begin, int end) { return LayerRange{whole.begin + begin, whole.begin + end}; };
  std::vector<Candidate> candidates;
  Table worst = EmptyTable(parts, layers);
  for (int part = 0; part < parts; ++part) {
    const int last_end = layers - (parts - 1 - part);
    for (int begin = part; begin < last_end; ++begin) {
      const double before = worst[part][begin].cost;
      if (before == kImpossible) continue;
      for (int end = part == parts - 1 ? layers : begin + 1; end <= last_end; ++end) {
        const Candidate candidate{part, begin, end, cost(part, layers_of(begin, end))};
        if (candidate.cost == kImpossible) continue;
        Offer(worst, candidate, std::max(before, candidate.cost));
        candidates.push_back(candidate);
      }
    }
  }
  const double limit = worst[parts][layers].cost * (1 + preference.slack);
  if (limit == kImpossible) return {};

  Table sums = EmptyTable(parts, layers);
  for (const Candidate& candidate : candidates) {
    if (candidate.cost > limit) continue;
    const double penalty =
        preference.penalty ? preference.penalty(candidate.part, layers_of(candidate.begin, candidate.end)) : 0;
    Offer(sums, candidate, sums[candidate.part][candidate.begin].cost + penalty + candidate.cost * candidate.cost);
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
