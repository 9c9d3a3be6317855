// Reads multi-head latent attention (MLA), in each of the layouts that GGUF and safetensors files have used for it.
#pragma once

#include "model/architectures/parts/decoder.h"
#include "model/architectures/parts/rope.h"

namespace caravan::model {

// For a model without RoPE, pass a default `rope_config`.
LatentAttention ReadLatentAttention(const Decoder& decoder, const Tensors& layer, const RopeConfig& rope_config);

}  // namespace caravan::model
