// Reads multi-head latent attention (MLA), in the forms that the containers have had for it.
#pragma once

#include "model/architectures/parts/decoder.h"
#include "model/architectures/parts/rope.h"

namespace caravan::model {

// The default `positions` are for a model without RoPE.
LatentAttention ReadLatentAttention(const Decoder& decoder, const Tensors& layer, const Positions& positions);

}  // namespace caravan::model
