// Measures what each format would do to each matrix, and what that would do to the model's output.
#pragma once

#include <span>
#include <vector>

#include "base/progress.h"
#include "model/quantize/allocation.h"
#include "model/quantize/importance.h"

namespace caravan::model::quantizer {

inline bool IsProbed(WeightRole role) { return role == WeightRole::kMatrix || role == WeightRole::kEmbedding; }

// Fills in the sensitivity and the errors of each such tensor, by quantizing a sample of its rows.
// `residuals` has the squared length of a typical token's residual as it enters each layer.
Status MeasureMenus(const Source& source, const Importance& importance, std::span<const double> residuals, int threads,
                    const ProgressCallback& progress, std::span<Menu> menus);

}  // namespace caravan::model::quantizer
