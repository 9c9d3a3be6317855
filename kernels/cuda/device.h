// An NVIDIA GPU as a Device. Without CUDA in the build, or without a driver, these functions fail and say why.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/device.h"

namespace caravan::kernels {

struct GpuInfo {
  int index = 0;
  int64_t free_bytes = 0;  // after this process has created its CUDA context
  double read_rate = 0;    // bytes a second, by its memory's clock and width
  bool proven = false;     // the tests have passed on its architecture
};

// Runs a test product on each GPU, and returns those that give the right answer. Fails if there are none. It resets
// this process's CUDA contexts, so no device may be open.
StatusOr<std::vector<GpuInfo>> ProbeGpus();

struct CudaOptions {
  int index = 0;
  int64_t bytes = INT64_MAX;  // the most that it may allocate
  int threads = 1;            // the CPU threads that run experts in RAM and fill the upload buffers
  // Enables Loop() if no experts are in RAM. The embedding table is then kept in pinned memory.
  bool loops = false;
};

StatusOr<std::unique_ptr<Device>> MakeCudaDevice(const CudaOptions& options);

}  // namespace caravan::kernels
