#pragma once

#include "model/architectures/parts/decoder.h"

namespace caravan::model {

struct RopeConfig {
  kernels::Rope rope;
  double softmax_gain = 1;  // multiplies latent attention's scores
};

// Reads the RoPE of `dim` values of each head, with the configuration's scaling: linear, YaRN or Llama 3's.
RopeConfig ReadRopeConfig(const Decoder& decoder, int dim, bool adjacent);

}  // namespace caravan::model
