#include "kernels/quantize/rows.h"

namespace caravan::kernels::quantize {
namespace {

struct Vectors {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
};

}  // namespace

Quantizers Avx2Quantizers() { return MakeQuantizers<Vectors>(); }

}  // namespace caravan::kernels::quantize
