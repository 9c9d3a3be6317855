// One communicator, with the device and streams that its transfers run on.
#pragma once

#include <span>

#include "kernels/device.h"
#include "kernels/streams.h"
#include "worker/nccl/communicators.h"

namespace caravan::worker::nccl {

struct Channel {
  kernels::Device& device;
  kernels::Streams& streams;
  Communicators& communicators;
  Communicator communicator;
  int rank;
  int size;

  // Enqueues the transfers on the device's stream, in order with its other operations.
  Status Transfer(std::span<const PeerBuffer> sends, std::span<const PeerBuffer> receives) const {
    ASSIGN_OR_RETURN(void* const stream, streams.Flush());
    return communicators.Transfer(communicator, sends, receives, stream);
  }
};

}  // namespace caravan::worker::nccl
