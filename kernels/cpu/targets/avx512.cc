#include "kernels/cpu/simd/avx512.h"

#include "kernels/cpu/loops/table.h"
#include "kernels/cpu/targets/targets.h"

namespace caravan::kernels::cpu {

Kernels Avx512Kernels() { return MakeKernels<Avx512>(); }

}  // namespace caravan::kernels::cpu
