// Errors and owners for CUDA's runtime library.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "base/status.h"

namespace caravan::kernels::cuda {

inline Status Check(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return OkStatus();
  cudaGetLastError();  // clears the error, unless it is sticky
  return Error(error == cudaErrorMemoryAllocation ? StatusCode::kResourceExhausted : StatusCode::kInternal, "{}: {}",
               action, cudaGetErrorString(error));
}

inline StatusOr<int> CountGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return count;
  if (error == cudaErrorInsufficientDriver) {
    return Error(StatusCode::kFailedPrecondition, "there is no NVIDIA driver for CUDA {}; install one",
                 CUDART_VERSION / 1000);
  }
  return Error(StatusCode::kFailedPrecondition, "there is no GPU ({}); add one", cudaGetErrorString(error));
}

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using GraphExec = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;
using PinnedMemory = std::unique_ptr<std::byte, Releaser<cudaFreeHost>>;

// Allocates pinned host memory, which kernels can use at the same address.
inline StatusOr<PinnedMemory> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  RETURN_IF_ERROR(Check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "pinning memory for the GPU"));
  return PinnedMemory(static_cast<std::byte*>(data));
}

}  // namespace caravan::kernels::cuda
