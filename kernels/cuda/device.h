// An NVIDIA GPU as a Device. A build without CUDA, or a machine without a driver, has none, and says why.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/device.h"

namespace caravan::kernels {

struct GpuInfo {
  int index = 0;
  int64_t free_bytes = 0;  // once a process has opened it
  double read_rate = 0;    // bytes a second, by its memory's clock and width
  bool proven = false;     // the tests have passed on its architecture
};

// The GPUs on which a kernel of this build has just run and given the right answer. Fails if there are none.
// Gives back all that this process holds of them, so it must have no device open.
StatusOr<std::vector<GpuInfo>> ProbeGpus();

struct CudaOptions {
  int index = 0;
  int64_t bytes = INT64_MAX;  // the most that it may allocate
  int threads = 1;            // these run the experts in RAM, and fill the upload buffers
  bool loops = false;  // it runs Loop() if it holds all its experts, and for that keeps its table in pinned memory
};

StatusOr<std::unique_ptr<Device>> MakeCudaDevice(const CudaOptions& options);

}  // namespace caravan::kernels
