// The stubs that a build without CUDA links instead of the CUDA device.

#include "kernels/cuda/device.h"

namespace caravan::kernels {
namespace {

Status NoCuda() {
  return Error(StatusCode::kFailedPrecondition,
               "this build has no CUDA support; build with the CUDA Toolkit installed");
}

}  // namespace

StatusOr<std::vector<GpuInfo>> ProbeGpus() { return NoCuda(); }

StatusOr<std::unique_ptr<Device>> MakeCudaDevice(const CudaOptions& /*options*/) { return NoCuda(); }

}  // namespace caravan::kernels
