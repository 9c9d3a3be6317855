// The one list of formats. It drives dispatch on every device, the tests and the benchmarks.
#pragma once

#include <array>

#include "kernels/formats/floats.h"
#include "kernels/formats/fp8.h"
#include "kernels/formats/iq1.h"
#include "kernels/formats/iq2.h"
#include "kernels/formats/iq3.h"
#include "kernels/formats/iq4.h"
#include "kernels/formats/mxfp4.h"
#include "kernels/formats/nvfp4.h"
#include "kernels/formats/packed.h"
#include "kernels/formats/q1_0.h"
#include "kernels/formats/q2_k.h"
#include "kernels/formats/q3_k.h"
#include "kernels/formats/q4.h"
#include "kernels/formats/q4_k.h"
#include "kernels/formats/q5.h"
#include "kernels/formats/q5_k.h"
#include "kernels/formats/q6_k.h"
#include "kernels/formats/q8_0.h"
#include "kernels/formats/ternary.h"

namespace caravan::kernels::formats {

template <class... Formats>
struct List {
  static constexpr int kSize = sizeof...(Formats);

  // An array of make.operator()<F>() for each format F, indexed by Format::index.
  static constexpr auto Map(auto make) { return std::array{make.template operator()<Formats>()...}; }
};

using All =
    List<F32, F16, Bf16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Mxfp4, Mxfp4Packed, Int4Packed, Mxfp8,
         Mxfp8Tiled, Fp8Block, Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S, Iq3Xxs, Iq3S, Iq4Nl, Iq4Xs, Tq1_0, Tq2_0, Q1_0, Nvfp4>;

}  // namespace caravan::kernels::formats
