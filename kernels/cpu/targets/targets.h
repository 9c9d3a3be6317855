// Each function is defined by the source file of its name, which alone is compiled for that instruction set. Call one
// only on a processor that has the set.
#pragma once

#include "kernels/cpu/kernels.h"

namespace caravan::kernels::cpu {

Kernels ScalarKernels();
Kernels Avx2Kernels();
Kernels Avx512Kernels();
Kernels Avx512Bf16Kernels();
Kernels AmxKernels();

}  // namespace caravan::kernels::cpu
