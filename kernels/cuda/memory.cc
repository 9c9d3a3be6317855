#include "kernels/cuda/memory.h"

#include <algorithm>

#include "base/size.h"
#include "kernels/cuda/footprint.h"

namespace caravan::kernels::cuda {

Status Memory::Reserve(int64_t bytes) {
  if (bytes <= bytes_) return OkStatus();
  Free();
  bytes = AllocationBytes(bytes);
  if (bytes > gpu_.budget_bytes - gpu_.used_bytes) {
    return Error(StatusCode::kResourceExhausted,
                 "the GPU's budget of {} has no room for another {}; raise `gpu_memory` or lower `context`",
                 FormatBytes(gpu_.budget_bytes), FormatBytes(bytes));
  }
  gpu_.queue.Flush();
  void* data = nullptr;
  if (const cudaError_t error = cudaMalloc(&data, bytes); error != cudaSuccess) {
    return Check(error, fmt::format("allocating {} on the GPU, with {} in use", FormatBytes(bytes),
                                    FormatBytes(gpu_.used_bytes)));
  }
  data_ = static_cast<std::byte*>(data);
  bytes_ = bytes;
  gpu_.used_bytes += bytes;
  gpu_.peak_bytes = std::max(gpu_.peak_bytes, gpu_.used_bytes);
  return OkStatus();
}

void Memory::Free() {
  if (data_ == nullptr) return;
  gpu_.queue.Drain();
  cudaFree(data_);
  gpu_.used_bytes -= bytes_;
  data_ = nullptr;
  bytes_ = 0;
}

}  // namespace caravan::kernels::cuda
