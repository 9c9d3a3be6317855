// Spends bytes where they remove most error. Pure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/format.h"

namespace caravan::model::quantizer {

// The formats that one tensor may take.
struct Menu {
  struct Item {
    const kernels::Format* format = nullptr;
    int64_t bytes = 0;
    double error = 0;  // squared, as a share of the tensor's own output
  };

  std::vector<Item> items;  // from the smallest; never empty
  double sensitivity = 1;   // the divergence of the model's output that a unit of that error causes
};

// An item of each menu, by index, for a small sum of sensitivity times error in at most `budget_bytes`. If nothing
// fits, the smallest.
std::vector<int> Allocate(std::span<const Menu> menus, int64_t budget_bytes);

}  // namespace caravan::model::quantizer
