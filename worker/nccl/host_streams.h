// Streams for a device whose operations run synchronously in host memory. They let the NCCL code run on a CPU, against
// a fake NCCL library.
#pragma once

#include "kernels/streams.h"

namespace caravan::worker::nccl {

// Every handle is null.
class HostStreams : public kernels::Streams {
 public:
  void MakeCurrent() const override {}
  StatusOr<void*> Flush() override { return nullptr; }
  StatusOr<std::unique_ptr<kernels::SideStream>> NewSideStream() override;
  void Add(kernels::Rows in, kernels::Rows out) override;
};

}  // namespace caravan::worker::nccl
