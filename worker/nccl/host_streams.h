// The streams of a device whose operations run as they are called, in host memory. With them, everything here runs on a
// CPU against a library that imitates NCCL.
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
