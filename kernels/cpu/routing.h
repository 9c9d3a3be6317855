// Top-k routing on the CPU.
#pragma once

#include "kernels/parameters.h"

namespace caravan::kernels::cpu {

// Writes one token's `routing.top_k` experts and their weights, as ExpertChoices holds them. The best expert comes
// first, and the lower number wins a tie. `bias` may be null.
void Route(const Routing& routing, const float* logits, const float* bias, float* experts, float* weights);

}  // namespace caravan::kernels::cpu
