// What the host needs to know of a format at run time.
#pragma once

#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/gpu/tiling.h"
#include "kernels/format.h"
#include "kernels/formats/all.h"

namespace caravan::kernels::cuda {

inline const Tiling& TilingOf(const Format& format) {
  static constexpr auto kTilings = formats::All::Map([]<class F> { return Tiling(F::kLayout); });
  return kTilings[format.index];
}

// For a format with a separate scale tensor: where in it a block's entry starts.
inline int64_t ScaleOffset(const Matrix& matrix, int row, int block) {
  using Index = int64_t (*)(int row, int block, int cols);
  static constexpr auto kIndices = formats::All::Map([]<class F>() -> Index {
    if constexpr (F::kLayout.scale_entry_bytes > 0) return F::ScaleIndex;
    return nullptr;
  });
  return kIndices[matrix.format->index](matrix.scale_row + row, block, matrix.cols) *
         TilingOf(*matrix.format).scale_entry_bytes;
}

inline FormatKernels KernelsOf(const Format& format) {
  static constexpr std::array<FormatKernels (*)(int), kFormatShards> kShards = {ShardKernels<0>, ShardKernels<1>,
                                                                                ShardKernels<2>, ShardKernels<3>};
  return kShards[format.index % kFormatShards](format.index);
}

}  // namespace caravan::kernels::cuda
