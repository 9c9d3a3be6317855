// The way from a GPU to the GPUs of the next stage.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "model/memory/nccl_footprint.h"
#include "worker/link.h"
#include "worker/nccl/channel.h"

namespace caravan::nccl {

// Activations go over NCCL, beside the device's next step, and all else over another link. The channel's first rank is
// this worker, and the others are the next stage's members. For the device's thread.
//
// A step is announced only once its activations are on their way. So no receiver waits for more than the transfer, only
// senders wait for a neighbour, always for a later stage, and the communicators of a pipeline cannot wait in a circle.
class NcclLink final : public Link {
 public:
  // `steps` must outlive it.
  static StatusOr<std::unique_ptr<NcclLink>> Open(const Channel& channel, int64_t largest_floats, Link& steps);

  // Waits until the next stage has taken an earlier step, if kWaitingSteps are waiting.
  StatusOr<std::span<float>> Outlet() override;

  // Sends transit.nccl_floats from the outlet, which the device has finished writing. A failure is the communicators'.
  int64_t Send(Transit transit) override;

 private:
  struct Slot {
    std::unique_ptr<Buffer> buffer;
    std::unique_ptr<SideStream> stream;  // its own, so that it is known when this buffer is free
  };

  NcclLink(const Channel& channel, int64_t largest_floats, Link& steps)
      : channel_(channel), largest_floats_(largest_floats), steps_(steps) {}

  const Channel channel_;
  const size_t largest_floats_;
  Link& steps_;
  std::array<Slot, kWaitingSteps> slots_;
  size_t turn_ = 0;
};

}  // namespace caravan::nccl
