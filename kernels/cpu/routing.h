#pragma once

#include <span>

#include "kernels/parameters.h"

namespace caravan::cpu {

struct Choice {
  static constexpr int kElsewhere = -1;

  int expert = 0;
  float weight = 0;
};

// Fills `chosen` with a token's `routing.used` experts, best first and the lowest on a tie. `bias` may be null.
void Route(const Routing& routing, const float* router_output, const float* bias, std::span<Choice> chosen);

}  // namespace caravan::cpu
