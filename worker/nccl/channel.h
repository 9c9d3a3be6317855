// One communicator, with what its users need of the worker.
#pragma once

#include <span>

#include "kernels/device.h"
#include "kernels/streams.h"
#include "worker/nccl/communicators.h"

namespace caravan::nccl {

struct Channel {
  Device& device;
  Streams& streams;
  Communicators& communicators;
  Communicator communicator;
  int rank;
  int size;

  // Runs them in turn with the device's operations.
  Status Transfer(std::span<const Parcel> sends, std::span<const Parcel> receives) const {
    ASSIGN_OR_RETURN(void* const stream, streams.Flush());
    return communicators.Transfer(communicator, sends, receives, stream);
  }
};

}  // namespace caravan::nccl
