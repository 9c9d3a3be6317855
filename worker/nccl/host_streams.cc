#include "worker/nccl/host_streams.h"

#include <algorithm>
#include <functional>

namespace caravan::worker::nccl {
namespace {

struct HostSideStream final : kernels::SideStream {
  void* handle() const override { return nullptr; }
  StatusOr<bool> Idle() const override { return true; }
};

}  // namespace

StatusOr<std::unique_ptr<kernels::SideStream>> HostStreams::NewSideStream() {
  return std::make_unique<HostSideStream>();
}

void HostStreams::Add(kernels::Rows in, kernels::Rows out) {
  for (int row = 0; row < out.count; ++row)
    std::transform(in[row], in[row] + out.width, out[row], out[row], std::plus());
}

}  // namespace caravan::worker::nccl
