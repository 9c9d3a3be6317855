caravan_library(cpu
  SOURCES
    attention.cc
    device.cc
    device_mixers.cc
    experts.cc
    isa.cc
    memory.cc
    probe.cc
    products.cc
    routing.cc
    thread_pool.cc
  USES caravan_formats
  PRIVATE_USES caravan_sampler
)
# Optimized in every kind of build, since tests would crawl otherwise. The compiler may not fuse multiplies with adds on
# its own: it would do so in one loop and not in another, and a token's result would depend on its batch.
target_compile_options(caravan_cpu PRIVATE -O2 -ffp-contract=off -fno-math-errno)

# GCC's scheduler would move all of a block's prefetches to its start, where they stall and overlap with nothing.
function(caravan_cpu_target name)
  target_sources(caravan_cpu PRIVATE targets/${name}.cc)
  set_source_files_properties(targets/${name}.cc PROPERTIES COMPILE_OPTIONS
    "-O3;$<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns2>;${ARGN}")
endfunction()

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  caravan_cpu_target(scalar -O1)  # with more, it takes many minutes to build
else()
  caravan_cpu_target(scalar)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Sanitizers watch the scalar target, whose loops make the same accesses. Unrolled ones would take very long to build.
  set(avx2 -mavx2 -mfma -mf16c -mtune=znver3 -fno-sanitize=all)
  # GCC 12 warns about the undefined operands inside its own AVX-512 intrinsics.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprefer-vector-width=512
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  caravan_cpu_target(avx2 ${avx2})
  caravan_cpu_target(avx512 ${avx512})
  caravan_cpu_target(avx512_bf16 ${avx512} -mavx512bf16)
  caravan_cpu_target(amx ${avx512} -mavx512bf16)
endif()
