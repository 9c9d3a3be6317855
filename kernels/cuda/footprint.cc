#include "kernels/cuda/footprint.h"

#include "kernels/cuda/format_table.h"

namespace caravan::kernels::cuda {

int64_t PlacedBytes(const Format& format, int rows, int cols, Precision precision) {
  return precision == Precision::kFloat ? int64_t{sizeof(float)} * rows * cols
                                        : TilingOf(format).MatrixBytes(rows, cols);
}

}  // namespace caravan::kernels::cuda
