#pragma once

#include <type_traits>

#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/simd/avx512.h"
#include "kernels/formats/floats.h"

namespace caravan::kernels::cpu {

// Terms of two BF16 values each, for formats whose values are exact in BF16.
struct Bf16Terms {
  using F = Avx512::F;
  using U = Avx512::U;

  static constexpr int kValues = 2;
  static constexpr bool kFusesUnpacking = true;
  static constexpr bool kPanelFetches = true;
  static constexpr auto MultiplyPanel = &MultiplyFloatPanel<Avx512, Bf16Terms>;

  template <class Format>
  CARAVAN_INLINE static F Unpack(const LaneBlock<Format, Avx512>& block, int i) {
    if constexpr (std::is_same_v<Format, formats::Bf16>) return F(block.Word(4 * i));
    return F(U(Format::Value(block, 2 * i)) >> 16 | U(Format::Value(block, 2 * i + 1)));
  }

  CARAVAN_INLINE static F MulAdd(F weights, F inputs, F sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
  }
  CARAVAN_INLINE static F MulAdd(F weights, Avx512::WordAt inputs, F sum) {
    asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(weights), "m"(*inputs.bytes));
    return sum;
  }
};

}  // namespace caravan::kernels::cpu
