// Reads a mixture of experts in DeepSeek-V3's style: a router with a selection bias, groups, and a shared expert.
#pragma once

#include "model/architectures/parts/experts.h"

namespace caravan::model {

// How an architecture spells the settings and tensors of its experts.
struct ExpertNames {
  Name module, count, used, shared, groups, score, normalize;
  ExpertTensorNames experts;
};

// Whether it is one of the first layers, which have no experts.
bool IsDense(const Config& config, int layer);

// The routed experts map `width` values to as many.
RoutedMlp ReadRoutedMlp(const Decoder& decoder, const Tensors& layer, const ExpertNames& names, int width);

}  // namespace caravan::model
