// Instantiates every loop for an instruction set.
#pragma once

#include "kernels/cpu/loops/delta.h"
#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/float_attention.h"
#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/loops/int16_attention.h"
#include "kernels/cpu/loops/int8_product.h"
#include "kernels/cpu/loops/limits.h"
#include "kernels/cpu/loops/row_product.h"
#include "kernels/cpu/loops/vector_math.h"
#include "kernels/formats/all.h"

namespace caravan::kernels::cpu {

template <class F, class Isa>
ProductKernel ProductOf(Precision precision) {
  if constexpr (RowFormat<F>) {
    return {RowProduct<F, Isa>::kEncoding, &RowProduct<F, Isa>::Tile};
  } else if (precision == Precision::kFast) {
    return {Int8Product<F, Isa>::Plan::kEncoding, &Int8Product<F, Isa>::Tile};
  } else {
    return {{Encoding::Kind::kFloat}, &FloatProduct<F, Isa>::Tile};
  }
}

template <class Isa>
ProductKernel ChooseProduct(const Format& format, Precision precision) {
  static constexpr auto kChoosers = formats::All::Map([]<class F>() { return &ProductOf<F, Isa>; });
  return kChoosers[format.index](precision);
}

// All heads share a latent cache, so converting it to int16 pays off. An F32 cache stays in float32, to be exact.
template <class Isa>
void Attend(const AttentionTask& task, int split, float* scratch) {
  if (task.shape.latent && task.shape.type != KvType::kF32) {
    AttendToSplit<Int16Attention<Isa>>(task, split, scratch);
  } else if (task.shape.type == KvType::kF16) {
    AttendToSplit<FloatAttention<formats::F16, Isa>>(task, split, scratch);
  } else if (task.shape.type == KvType::kBf16) {
    AttendToSplit<FloatAttention<formats::Bf16, Isa>>(task, split, scratch);
  } else {
    AttendToSplit<FloatAttention<formats::F32, Isa>>(task, split, scratch);
  }
}

template <class Isa>
constexpr Kernels MakeKernels() {
  using Math = VectorMath<Isa>;
  return {.product = &ChooseProduct<Isa>,
          .encode = &Encoder<Isa>::Encode,
          .put_tile = &Math::PutTile,
          .store_vector = &Encoder<Isa>::StoreVector,
          .attend = &Attend<Isa>,
          .merge = &MergeSplit<Isa>,
          .delta = &DeltaRule<Isa>::Run,
          .decay = &Math::Decay,
          .rms_norm = &Math::RmsNorm,
          .dot = &Math::Dot,
          .add_scaled = &Math::AddScaled,
          .activate = &Math::Activate,
          .gate = &Math::Gate,
          .read_memory = &Limits<Isa>::ReadMemory,
          .multiply_int8 = &Limits<Isa>::MultiplyInt8};
}

}  // namespace caravan::kernels::cpu
