#pragma once

#include <span>

#include "base/inference/sampling.h"
#include "base/status.h"
#include "kernels/device.h"

namespace caravan::kernels {

// Draws a token as kernels/sampling.h defines, or scores the draw's target. Fails if a logit is not finite, or if the
// draw names a token that has no logit. May overwrite `logits`. AVX2 is faster and gives the same bits.
StatusOr<ScoredToken> SampleRow(std::span<float> logits, const Draw& draw, bool with_avx2 = false);

// Whether every token that `draw` names is in a vocabulary of this size.
Status CheckDraw(const Draw& draw, int vocabulary);

Status NonFiniteLogits();

}  // namespace caravan::kernels
