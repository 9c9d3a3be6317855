// Reads multi-head latent attention (MLA), in the forms that the containers have had for it.
#pragma once

#include "model/architectures/decoder.h"

namespace caravan {

// `softmax_gain` multiplies the usual scale of the scores.
LatentAttention ReadLatentAttention(const Decoder& decoder, const Tensors& layer, double softmax_gain);

}  // namespace caravan
