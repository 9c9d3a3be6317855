#pragma once

#include "model/architectures/tensors.h"

namespace caravan {

struct Positions {
  Rope rope;
  double softmax_gain = 1;  // multiplies latent attention's scores
};

// The rotation of `dim` values of each head, with the configuration's scaling: linear, YaRN or Llama 3's.
Positions ReadPositions(const Config& config, const Tensors& tensors, int dim, bool adjacent, int context);

}  // namespace caravan
