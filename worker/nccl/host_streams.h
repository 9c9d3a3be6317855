// Streams for a device whose operations run synchronously in host memory. They let the NCCL code run on a CPU, against
// a fake NCCL library.
#pragma once

#include "kernels/streams.h"

namespace caravan::nccl {

// Every handle is null.
class HostStreams : public Streams {
 public:
  void MakeCurrent() const override {}
  StatusOr<void*> Flush() override { return nullptr; }
  StatusOr<std::unique_ptr<SideStream>> NewSideStream() override;
  void Add(Rows in, Rows out) override;
};

}  // namespace caravan::nccl
