// The link from a stage's GPU to the GPUs of the next stage.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "model/memory/nccl_footprint.h"
#include "worker/link.h"
#include "worker/nccl/channel.h"

namespace caravan::worker::nccl {

// Sends activations over NCCL, overlapped with the device's next step, and the rest of each step over another link.
// This worker is rank 0 of the channel, and the next stage's members are the other ranks. Only the device's thread may
// call it.
//
// A step's message is sent only after its activations are enqueued, so a receiver waits for nothing but the transfer.
// Only senders wait for a neighbour, and always for a later stage, so a pipeline's communicators cannot deadlock.
class NcclLink final : public Link {
 public:
  // `steps` carries the messages, and must outlive the result.
  static StatusOr<std::unique_ptr<NcclLink>> Open(const Channel& channel, int64_t largest_floats, Link& steps);

  // If all kNcclSendBuffers buffers are in use, blocks until the next stage has received the oldest.
  StatusOr<std::span<float>> SendBuffer() override;

  // Sends nccl_floats values from the send buffer, which the device must have finished writing. A failure is reported
  // by Communicators::status().
  int64_t Send(proto::StageInput input) override;

 private:
  struct Slot {
    std::unique_ptr<kernels::Buffer> buffer;
    std::unique_ptr<kernels::SideStream> stream;  // one per buffer, so an idle stream means a free buffer
  };

  NcclLink(const Channel& channel, int64_t largest_floats, Link& steps)
      : channel_(channel), largest_floats_(largest_floats), steps_(steps) {}

  const Channel channel_;
  const size_t largest_floats_;
  Link& steps_;
  std::array<Slot, model::kNcclSendBuffers> slots_;
  size_t turn_ = 0;
};

}  // namespace caravan::worker::nccl
