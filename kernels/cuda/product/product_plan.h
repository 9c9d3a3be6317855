// How a product is divided among blocks and warps. Pure functions of its shape and of the GPU's limits.
#pragma once

#include <optional>

#include "base/inference/types.h"
#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/gpu/tiling.h"
#include "kernels/cuda/queue/queue.h"

namespace caravan::kernels::cuda {

// Chooses the slices and splits, and thus the order of the sums, from the weights' shape and the phase alone. With
// `many` matrices, such as heads or experts, there are enough thread blocks without split-K.
void PlanSplitK(Product& p, Phase phase, bool many);

// PlanGemv() and PlanGemm() set the product's pipeline stages in shared memory, and return its grid.

// Returns nothing if the input does not fit in shared memory.
std::optional<Grid> PlanGemv(Product& p, const Tiling& tiling, const Limits& limits, int matrices);

// The index in kGemmWidths for tasks of about this many tokens.
int ChooseWidth(int tokens, Phase phase, const Tiling& tiling, const Limits& limits);

// `tasks` is 0 unless the product has them.
Grid PlanGemm(Product& p, const Tiling& tiling, const Limits& limits, int width, int tasks);

}  // namespace caravan::kernels::cuda
