// Reads a layer's router, its routed experts and its shared expert.
#pragma once

#include "model/architectures/decoder.h"

namespace caravan {

// How an architecture spells the settings and tensors of its experts.
struct ExpertNames {
  Name module, count, used, shared, groups, score, normalize;
  std::string_view gate, up, down;  // of one expert, in safetensors
};

// Whether it is one of the first layers, which have no experts.
bool IsDense(const Config& config, int layer);

// The routed experts map `width` values to as many.
RoutedMlp ReadRoutedMlp(const Decoder& decoder, const Tensors& layer, const ExpertNames& names, int width);

}  // namespace caravan
