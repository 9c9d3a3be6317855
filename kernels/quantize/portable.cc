#include "kernels/quantize/rows.h"

namespace caravan::kernels::quantize {
namespace {

struct Vectors {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
};

}  // namespace

Quantizers PortableQuantizers() { return MakeQuantizers<Vectors>(); }

}  // namespace caravan::kernels::quantize
