# caravan_cuda is the CUDA device, or a stub that reports its absence. caravan_cuda_plan needs no CUDA.

caravan_library(cuda_plan SOURCES footprint.cc queue/schedule.cc USES caravan_formats)
target_compile_options(caravan_cuda_plan PRIVATE -O2)

set(CARAVAN_CUDA AUTO CACHE STRING "Build for NVIDIA GPUs: ON, OFF, AUTO (in a Release build with nvcc) or EMULATED")
set(CARAVAN_CUDA_ARCHITECTURES 90 CACHE STRING "Compute capabilities to build for, or `all`, as a release is")
if(CARAVAN_CUDA_ARCHITECTURES STREQUAL "all")
  set(CARAVAN_CUDA_ARCHITECTURES 80 86 89 90 100 120)
endif()

if(CARAVAN_CUDA STREQUAL "AUTO")
  set(with_cuda OFF)
  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    find_package(CUDAToolkit 12.8 QUIET)
    set(with_cuda ${CUDAToolkit_FOUND})
  endif()
else()
  set(with_cuda ${CARAVAN_CUDA})
endif()

if(NOT with_cuda)
  caravan_library(cuda SOURCES absent.cc USES caravan_cuda_plan)
  return()
endif()

find_package(CUDAToolkit 12.8 REQUIRED)
set(kernel_sources
  gpu/attention.cu gpu/block_scaled.cu gpu/delta.cu gpu/flash.cu gpu/loop.cu gpu/product.cu gpu/routing.cu gpu/rowwise.cu
  gpu/sampling.cu
)

if(CARAVAN_CUDA STREQUAL "EMULATED")
  include(${PROJECT_SOURCE_DIR}/tests/cuda_emulator/Emulator.cmake)
  set_source_files_properties(${kernel_sources} gpu/formats.cu PROPERTIES LANGUAGE CXX)
else()
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # which CMake knows from 3.25.2

  # nvcc compiles the kernels and nothing else. See gpu/common.cuh for the last two options.
  set(kernel_options --expt-relaxed-constexpr --threads=0 -fmad=false -Xptxas=-dlcm=cg)
  foreach(architecture ${CARAVAN_CUDA_ARCHITECTURES})
    string(REGEX REPLACE "^90$" "90a" architecture ${architecture})  # with Hopper's own instructions
    list(APPEND kernel_options -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  set(runtime CUDA::cudart_static ${CMAKE_DL_LIBS})
  set(library_sources product/cublas_library.cc)
endif()

function(caravan_kernels name)
  add_library(caravan_${name} OBJECT ${ARGN})
  target_include_directories(caravan_${name} PRIVATE ${kernel_includes} ${PROJECT_SOURCE_DIR})
  target_compile_options(caravan_${name} PRIVATE ${kernel_options})
  set_target_properties(caravan_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(caravan_cuda PRIVATE $<TARGET_OBJECTS:caravan_${name}>)
endfunction()

caravan_library(cuda
  SOURCES
    device.cc
    experts.cc
    memory.cc
    mixers.cc
    moves.cc
    probe.cc
    product/block_scaled.cc
    product/cublas.cc
    product/multiplier.cc
    product/product_plan.cc
    queue/looper.cc
    queue/queue.cc
    queue/streams.cc
    sampler.cc
    table.cc
    uploader.cc
    ${library_sources}
  USES caravan_cuda_plan
  PRIVATE_USES caravan_cpu caravan_sampler ${runtime}
)
# The GPU waits while a step's first launches are recorded.
target_compile_options(caravan_cuda PRIVATE -O2)

caravan_kernels(cuda_kernels ${kernel_sources})
foreach(shard RANGE 3)
  caravan_kernels(cuda_formats_${shard} gpu/formats.cu)
  target_compile_definitions(caravan_cuda_formats_${shard} PRIVATE CARAVAN_SHARD=${shard})
endforeach()
