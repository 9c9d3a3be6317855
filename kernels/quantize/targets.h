// The quantizers, compiled for each instruction set by the source file of its name. All write the same bytes.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/formats/all.h"

namespace caravan::kernels::quantize {

// From the largest to the smallest.
using Quantized =
    formats::List<formats::Q8_0, formats::Q6K, formats::Q5_1, formats::Q5K, formats::Q5_0, formats::Q4_1, formats::Q4K,
                  formats::Iq4Nl, formats::Q4_0, formats::Iq4Xs, formats::Mxfp4, formats::Q3K, formats::Q2K>;

// As QuantizeRows. `importance` may be null.
using Quantizer = bool (*)(const float* values, int rows, int cols, const float* importance, std::byte* out);
using Quantizers = std::array<Quantizer, Quantized::kSize>;

Quantizers PortableQuantizers();
Quantizers Avx2Quantizers();

}  // namespace caravan::kernels::quantize
