// Instantiates every loop for an instruction set.
#pragma once

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/delta.h"
#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/loops/int8_product.h"
#include "kernels/cpu/loops/limits.h"
#include "kernels/cpu/loops/vector_math.h"
#include "kernels/formats/all.h"

namespace caravan::cpu {

template <class Isa>
ProductKernel ChooseProduct(const Format& format, Precision precision) {
  static constexpr auto kChoosers = formats::All::Map([]<class F>() {
    return +[](Precision wanted) -> ProductKernel {
      if constexpr (formats::IntegerFormat<F>) {
        if (wanted == Precision::kFast) return {Int8Plan<F::kCoding, Isa>::kEncoding, &Int8Product<F, Isa>::Tile};
      }
      return {{Encoding::Kind::kFloat}, &FloatProduct<F, Isa>::Tile};
    };
  });
  return kChoosers[format.index](precision);
}

template <class Isa>
constexpr Kernels MakeKernels() {
  using Math = VectorMath<Isa>;
  return {.product = &ChooseProduct<Isa>,
          .encode = &Encoder<Isa>::Encode,
          .store_vector = &Encoder<Isa>::StoreVector,
          .attend = &Attention<Isa>::Run,
          .delta = &DeltaRule<Isa>::Run,
          .rms_norm = &Math::RmsNorm,
          .dot = &Math::Dot,
          .add_scaled = &Math::AddScaled,
          .activate = &Math::Activate,
          .gate = &Math::Gate,
          .read_memory = &Limits<Isa>::ReadMemory,
          .multiply_int8 = &Limits<Isa>::MultiplyInt8};
}

}  // namespace caravan::cpu
