// A group's collectives over NCCL. They use only send and receive, because ncclAllReduce chooses its own order of
// addition.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "worker/nccl/channel.h"
#include "worker/nccl/device_exchange.h"

namespace caravan::worker::nccl {

// A member's rank in the channel is its index in the group.
class NcclExchange final : public DeviceExchange {
 public:
  // No call has more than `largest_floats`.
  static StatusOr<std::unique_ptr<NcclExchange>> Open(const Channel& channel, int64_t largest_floats);

  Status Add(std::span<const kernels::Rows> parts) override;
  Status Collect(kernels::Rows rows, std::span<const model::Slice> columns) override;

  int64_t TakeSentBytes() { return std::exchange(sent_bytes_, 0); }

 private:
  NcclExchange(const Channel& channel, int64_t largest_floats) : channel_(channel), largest_floats_(largest_floats) {}

  std::span<float> Packed(size_t floats) const;
  Status AllReduceDirect(std::span<float> values);
  Status AllReduceInPieces(std::span<float> values);
  Status ReduceScatter(const auto& share_of);
  Status Transfer();

  const Channel channel_;
  const int64_t largest_floats_;
  std::unique_ptr<kernels::Buffer> packed_;  // the values of one call, contiguous
  std::unique_ptr<kernels::Buffer> terms_;   // the values received from the other members, by rank
  std::vector<PeerBuffer> sends_, receives_;
  int64_t sent_bytes_ = 0;
};

}  // namespace caravan::worker::nccl
