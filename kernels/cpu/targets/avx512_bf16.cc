// AVX-512 with its BF16 dot product, which takes two weights in each lane just as they are stored.

#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/simd/avx512.h"
#include "kernels/cpu/targets/targets.h"
#include "kernels/formats/floats.h"

namespace caravan::cpu {
namespace {

struct Bf16Terms {
  using F = Avx512::F;

  static constexpr int kValues = 2;

  CARAVAN_INLINE static F Unpack(const auto& block, int i) { return F(block.Word(4 * i)); }
  CARAVAN_INLINE static F MulAdd(F weights, F inputs, F sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
  }
};

}  // namespace

Kernels Avx512Bf16Kernels() {
  Kernels kernels = Avx512Kernels();
  kernels.product = [](const Format& format, Precision precision) -> ProductKernel {
    if (precision == Precision::kFast && format.ggml_id == formats::Bf16::kLayout.ggml_id) {
      return {{Encoding::Kind::kBf16}, &FloatProduct<formats::Bf16, Avx512, Bf16Terms>::Tile};
    }
    static const Kernels plain = Avx512Kernels();
    return plain.product(format, precision);
  };
  return kernels;
}

}  // namespace caravan::cpu
