#include "worker/nccl/link.h"

#include <utility>
#include <vector>

namespace caravan::worker::nccl {

StatusOr<std::unique_ptr<NcclLink>> NcclLink::Open(const Channel& channel, int64_t largest_floats, Link& steps) {
  std::unique_ptr<NcclLink> link(new NcclLink(channel, largest_floats, steps));
  for (Slot& slot : link->slots_) {
    ASSIGN_OR_RETURN(slot.buffer, channel.device.Allocate(largest_floats));
    ASSIGN_OR_RETURN(slot.stream, channel.streams.NewSideStream());
  }
  return link;
}

StatusOr<std::span<float>> NcclLink::SendBuffer() {
  const Slot& slot = slots_[turn_];
  RETURN_IF_ERROR(channel_.communicators.Await([&] { return slot.stream->Idle(); }));
  return std::span(slot.buffer->data, largest_floats_);
}

int64_t NcclLink::Send(proto::StageInput input) {
  if (input.nccl_floats == 0) return steps_.Send(std::move(input));
  const Slot& slot = slots_[std::exchange(turn_, (turn_ + 1) % slots_.size())];
  const std::span<float> values(slot.buffer->data, input.nccl_floats);
  std::vector<PeerBuffer> sends;
  for (int peer = 1; peer < channel_.size; ++peer) sends.push_back({peer, values});
  if (!channel_.communicators.Transfer(channel_.communicator, sends, {}, slot.stream->handle()).ok()) return 0;
  return static_cast<int64_t>(sends.size() * values.size_bytes()) + steps_.Send(std::move(input));
}

}  // namespace caravan::worker::nccl
