# Compiles the GPU kernels for an x86-64 processor with AVX2, and runs them there. Sets what kernels/cuda builds with.

set(here ${CMAKE_CURRENT_LIST_DIR})
caravan_library(cuda_emulator
  SOURCES ${here}/block.cc ${here}/cublas.cc ${here}/runtime.cc
  USES caravan_base CUDA::toolkit
)
target_compile_options(caravan_cuda_emulator PRIVATE -O2)

set(runtime caravan_cuda_emulator)
set(kernel_includes ${here}/include)  # its ptx.cuh hides the real one
set(kernel_options -O1 -mavx2 -mfma -mf16c -ffp-contract=off -fno-strict-aliasing -include ${here}/builtins.h)
