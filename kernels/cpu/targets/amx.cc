#include "kernels/cpu/loops/amx_panel.h"
#include "kernels/cpu/targets/targets.h"
#include "kernels/formats/all.h"

namespace caravan::kernels::cpu {
namespace {

// Fewer tokens go to the vector loops. The figure is an estimate: the tiles have been timed only from 16 tokens up.
constexpr int kMinInt8Tokens = 5;

const Kernels& VectorKernels() {
  static const Kernels kernels = Avx512Kernels();
  return kernels;
}

template <class F>
void Int8Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
  if (input.count < kMinInt8Tokens) {
    return VectorKernels().product(*weights.format, Precision::kFast).tile(weights, first_row, input, sums);
  }
  Int8Product<F, Avx512>::template ManyTokens<AmxPanel<F::kCoding>>(weights, first_row, input, sums);
}

template <class F>
void Bf16Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
  const AmxTiles tiles(16);
  FloatProduct<F, Avx512, AmxBf16Terms>::Tile(weights, first_row, input, sums);
}

}  // namespace

Kernels AmxKernels() {
  Kernels kernels = VectorKernels();
  kernels.product = [](const Format& format, Precision precision) {
    static constexpr auto kFast = formats::All::Map([]<class F>() -> ProductKernel {
      if constexpr (formats::IntegerFormat<F>) return {Int8Plan<F::kCoding, Avx512>::kEncoding, &Int8Tile<F>};
      if constexpr (F::kLayout.fits_bf16) return {{Encoding::Kind::kBf16}, &Bf16Tile<F>};
      return {};
    });
    const ProductKernel& fast = kFast[format.index];
    return precision == Precision::kFast && fast.tile != nullptr ? fast : VectorKernels().product(format, precision);
  };
  return kernels;
}

}  // namespace caravan::kernels::cpu
