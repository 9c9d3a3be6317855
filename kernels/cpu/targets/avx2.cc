#include "kernels/cpu/simd/avx2.h"

#include "kernels/cpu/loops/table.h"
#include "kernels/cpu/targets/targets.h"

namespace caravan::cpu {

Kernels Avx2Kernels() { return MakeKernels<Avx2>(); }

}  // namespace caravan::cpu
