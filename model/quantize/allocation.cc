#include "model/quantize/allocation.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <queue>

namespace caravan::model::quantizer {
namespace {

// Greedy upgrades are nearly optimal as long as each upgrade is small. Those of the largest tensors, the head and the
// embedding, are not, so every format is tried for this many tensors.
constexpr int kExhaustiveTensors = 2;

struct Pin {
  int tensor = -1;
  int item = 0;
};

struct Upgrade {
  double gain;  // the reduction in weighted error for each extra byte
  int tensor, item;

  bool operator<(const Upgrade& other) const {
    return gain < other.gain || (gain == other.gain && tensor > other.tensor);
  }
};

// Repeatedly takes the best upgrade that fits in the `left` bytes. Returns nothing if the pinned item does not fit.
std::vector<int> AllocateGreedily(std::span<const Candidates> candidates, int64_t left, Pin pin) {
  std::vector<int> chosen(candidates.size());
  if (pin.tensor >= 0) chosen[pin.tensor] = pin.item;
  for (size_t i = 0; i < candidates.size(); ++i) left -= candidates[i].items[chosen[i]].bytes;
  if (left < 0 && pin.tensor >= 0) return {};

  std::priority_queue<Upgrade> upgrades;
  const auto offer = [&](int tensor) {
    const std::vector<Candidates::Item>& items = candidates[tensor].items;
    const Candidates::Item& current = items[chosen[tensor]];
    std::optional<Upgrade> best;
    for (int item = chosen[tensor] + 1; item < std::ssize(items) && items[item].bytes - current.bytes <= left; ++item) {
      const double gain = candidates[tensor].sensitivity * (current.error - items[item].error) /
                          static_cast<double>(items[item].bytes - current.bytes + 1);
      if (gain > (best ? best->gain : 0)) best = {gain, tensor, item};
    }
    if (best) upgrades.push(*best);
  };
  for (int tensor = 0; tensor < std::ssize(candidates); ++tensor) {
    if (tensor != pin.tensor) offer(tensor);
  }
  while (!upgrades.empty()) {
    const Upgrade upgrade = upgrades.top();
    upgrades.pop();
    const std::vector<Candidates::Item>& items = candidates[upgrade.tensor].items;
    if (const int64_t cost = items[upgrade.item].bytes - items[chosen[upgrade.tensor]].bytes; cost <= left) {
      left -= cost;
      chosen[upgrade.tensor] = upgrade.item;
    }
    offer(upgrade.tensor);
  }
  return chosen;
}

double TotalError(std::span<const Candidates> candidates, const std::vector<int>& chosen) {
  double total = 0;
  for (size_t i = 0; i < candidates.size(); ++i)
    total += candidates[i].sensitivity * candidates[i].items[chosen[i]].error;
  return total;
}

}  // namespace

std::vector<int> Allocate(std::span<const Candidates> candidates, int64_t budget_bytes) {
  std::vector<int> widest(candidates.size());
  std::iota(widest.begin(), widest.end(), 0);
  std::ranges::stable_sort(widest, {}, [&](int tensor) {
    return candidates[tensor].items.front().bytes - candidates[tensor].items.back().bytes;
  });
  widest.resize(std::min<size_t>(widest.size(), kExhaustiveTensors));

  std::vector<int> best = AllocateGreedily(candidates, budget_bytes, {});
  for (const int tensor : widest) {
    for (int item = 0; item < std::ssize(candidates[tensor].items); ++item) {
      std::vector<int> chosen = AllocateGreedily(candidates, budget_bytes, {tensor, item});
      if (!chosen.empty() && TotalError(candidates, chosen) < TotalError(candidates, best)) best = std::move(chosen);
    }
  }
  return best;
}

}  // namespace caravan::model::quantizer
