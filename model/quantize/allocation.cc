#include "model/quantize/allocation.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <queue>

namespace caravan::model::quantizer {
namespace {

// Taking the best step each time is as good as any way while steps are small. Those of the largest tensors, the head
// and the embedding, are not, so each of their items is tried.
constexpr int kTriedInFull = 2;

struct Pin {
  int menu = -1;
  int item = 0;
};

struct Step {
  double gain;  // for each byte
  int menu, item;

  bool operator<(const Step& other) const { return gain < other.gain || (gain == other.gain && menu > other.menu); }
};

// Empty if the pinned item does not fit.
std::vector<int> Climb(std::span<const Menu> menus, int64_t left, Pin pin) {
  std::vector<int> chosen(menus.size());
  if (pin.menu >= 0) chosen[pin.menu] = pin.item;
  for (size_t i = 0; i < menus.size(); ++i) left -= menus[i].items[chosen[i]].bytes;
  if (left < 0 && pin.menu >= 0) return {};

  std::priority_queue<Step> steps;
  const auto offer = [&](int menu) {
    const std::vector<Menu::Item>& items = menus[menu].items;
    const Menu::Item& held = items[chosen[menu]];
    std::optional<Step> best;
    for (int item = chosen[menu] + 1; item < std::ssize(items) && items[item].bytes - held.bytes <= left; ++item) {
      const double gain = menus[menu].sensitivity * (held.error - items[item].error) /
                          static_cast<double>(items[item].bytes - held.bytes + 1);
      if (gain > (best ? best->gain : 0)) best = {gain, menu, item};
    }
    if (best) steps.push(*best);
  };
  for (int menu = 0; menu < std::ssize(menus); ++menu) {
    if (menu != pin.menu) offer(menu);
  }
  while (!steps.empty()) {
    const Step step = steps.top();
    steps.pop();
    const std::vector<Menu::Item>& items = menus[step.menu].items;
    if (const int64_t cost = items[step.item].bytes - items[chosen[step.menu]].bytes; cost <= left) {
      left -= cost;
      chosen[step.menu] = step.item;
    }
    offer(step.menu);
  }
  return chosen;
}

double HarmOf(std::span<const Menu> menus, const std::vector<int>& chosen) {
  double harm = 0;
  for (size_t i = 0; i < menus.size(); ++i) harm += menus[i].sensitivity * menus[i].items[chosen[i]].error;
  return harm;
}

}  // namespace

std::vector<int> Allocate(std::span<const Menu> menus, int64_t budget_bytes) {
  std::vector<int> widest(menus.size());
  std::iota(widest.begin(), widest.end(), 0);
  std::ranges::stable_sort(widest, {},
                           [&](int menu) { return menus[menu].items.front().bytes - menus[menu].items.back().bytes; });
  widest.resize(std::min<size_t>(widest.size(), kTriedInFull));

  std::vector<int> best = Climb(menus, budget_bytes, {});
  for (const int menu : widest) {
    for (int item = 0; item < std::ssize(menus[menu].items); ++item) {
      std::vector<int> chosen = Climb(menus, budget_bytes, {menu, item});
      if (!chosen.empty() && HarmOf(menus, chosen) < HarmOf(menus, best)) best = std::move(chosen);
    }
  }
  return best;
}

}  // namespace caravan::model::quantizer
