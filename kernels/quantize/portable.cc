#include "kernels/quantize/rows.h"

namespace caravan::quantize {
namespace {

struct Vectors {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
};

}  // namespace

Quantizers PortableQuantizers() { return MakeQuantizers<Vectors>(); }

}  // namespace caravan::quantize
