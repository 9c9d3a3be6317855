// Measures the quantization error of each matrix in each format, and its effect on the model's output.
#pragma once

#include <span>
#include <vector>

#include "base/progress.h"
#include "model/quantize/allocation.h"
#include "model/quantize/importance.h"

namespace caravan::model::quantizer {

inline bool IsProbed(WeightRole role) { return role == WeightRole::kMatrix || role == WeightRole::kEmbedding; }

// Fills in the sensitivity and the errors of each tensor for which IsProbed() holds, by quantizing a sample of its
// rows. `residuals` has the squared length of a typical token's residual as it enters each layer.
Status MeasureCandidates(const Source& source, const Importance& importance, std::span<const double> residuals,
                         int threads, const ProgressCallback& progress, std::span<Candidates> candidates);

}  // namespace caravan::model::quantizer
