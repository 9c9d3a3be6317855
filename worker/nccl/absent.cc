// The stubs for a build without NCCL's header.

#include "worker/nccl/communicators.h"

namespace caravan::worker::nccl {

Status Require() {
  return Error(StatusCode::kFailedPrecondition,
               "this build has no support for `gpu_link: nccl`; build with the CUDA Toolkit and nccl.h installed, or "
               "use `gpu_link: grpc`");
}

StatusOr<std::unique_ptr<Communicators>> Communicators::Open(const kernels::Streams& /*streams*/,
                                                             const std::stop_token& /*stop*/,
                                                             std::chrono::seconds /*timeout*/) {
  return Require();
}

}  // namespace caravan::worker::nccl
