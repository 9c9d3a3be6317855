// How a product is divided among blocks and warps. Pure functions of its shape and of the GPU's limits.
#pragma once

#include <optional>

#include "base/inference/types.h"
#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/gpu/tiling.h"
#include "kernels/cuda/queue/queue.h"

namespace caravan::kernels::cuda {

// Settles the order of the sums, from the weights' shape and the form alone. With `many` matrices, such as heads or
// experts, there are blocks enough without bundles.
void CutSums(Product& p, Phase phase, bool many);

// Each of the rest sets the product's share of shared memory, and returns its grid.

// None if the input does not fit shared memory.
std::optional<Grid> PlanVector(Product& p, const Tiling& tiling, const Limits& limits, int matrices);

// The index in kBatchWidths for tasks of about this many tokens.
int ChooseWidth(int tokens, Phase phase, const Tiling& tiling, const Limits& limits);

// `tasks` is 0 unless the product has them.
Grid PlanBatch(Product& p, const Tiling& tiling, const Limits& limits, int width, int tasks);

}  // namespace caravan::kernels::cuda
