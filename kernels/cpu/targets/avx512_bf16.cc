#include "kernels/cpu/simd/avx512_bf16.h"

#include "kernels/cpu/loops/row_product.h"
#include "kernels/cpu/targets/targets.h"
#include "kernels/formats/all.h"

namespace caravan::kernels::cpu {

Kernels Avx512Bf16Kernels() {
  static const Kernels plain = Avx512Kernels();
  Kernels kernels = plain;
  kernels.product = [](const Format& format, Precision precision) {
    static constexpr auto kTiles = formats::All::Map([]<class F>() -> TileKernel {
      // NVFP4 fits too, but its int8 loops are faster.
      if constexpr (F::kLayout.fits_bf16 && RowFormat<F>) return &FloatProduct<F, Avx512, Bf16Terms>::Tile;
      return nullptr;
    });
    const TileKernel tile = precision == Precision::kFast ? kTiles[format.index] : nullptr;
    return tile != nullptr ? ProductKernel{{Encoding::Kind::kBf16}, tile} : plain.product(format, precision);
  };
  return kernels;
}

}  // namespace caravan::kernels::cpu
