#include "kernels/cpu/loops/table.h"
#include "kernels/cpu/simd/portable.h"
#include "kernels/cpu/targets/targets.h"

namespace caravan::kernels::cpu {

Kernels ScalarKernels() { return MakeKernels<Portable>(); }

}  // namespace caravan::kernels::cpu
