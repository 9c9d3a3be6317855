// Reads a mixture of experts in DeepSeek-V3's style: a router with a selection bias, groups, and a shared expert.
#pragma once

#include "model/architectures/parts/experts.h"

namespace caravan::model {

// An architecture's names for the settings and tensors of its experts.
struct ExpertNames {
  Name module, count, used, shared, groups, score, normalize;
  ExpertTensorNames experts;
};

// Returns whether `layer` is one of the leading dense layers, which have no experts.
bool IsDense(const Config& config, int layer);

// `width` is the size of the routed experts' input and output.
RoutedMlp ReadRoutedMlp(const Decoder& decoder, const Tensors& layer, const ExpertNames& names, int width);

}  // namespace caravan::model
