#include "kernels/cpu/simd/avx2.h"

#include "kernels/cpu/loops/table.h"
#include "kernels/cpu/targets/targets.h"

namespace caravan::kernels::cpu {

Kernels Avx2Kernels() { return MakeKernels<Avx2>(); }

}  // namespace caravan::kernels::cpu
