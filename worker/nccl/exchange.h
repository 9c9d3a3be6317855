// A group's exchange over NCCL. NCCL only moves the terms, since it would add them in an order of its own choosing.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "worker/nccl/channel.h"
#include "worker/nccl/device_exchange.h"

namespace caravan::nccl {

// The channel's ranks are the members.
class NcclExchange final : public DeviceExchange {
 public:
  // No call has more than `largest_floats`.
  static StatusOr<std::unique_ptr<NcclExchange>> Open(const Channel& channel, int64_t largest_floats);

  Status Add(std::span<const Rows> parts) override;
  Status Collect(Rows rows, std::span<const Slice> columns) override;

  int64_t TakeSentBytes() { return std::exchange(sent_bytes_, 0); }

 private:
  NcclExchange(const Channel& channel, int64_t largest_floats) : channel_(channel), largest_floats_(largest_floats) {}

  std::span<float> Packed(size_t floats) const;
  Status AddWhole(std::span<float> values);
  Status AddInPieces(std::span<float> values);
  Status AddTerms(const auto& share_of);
  Status Transfer();

  const Channel channel_;
  const int64_t largest_floats_;
  std::unique_ptr<Buffer> packed_;  // a call's values, without gaps
  std::unique_ptr<Buffer> terms_;   // those of the other members, in their order
  std::vector<Parcel> sends_, receives_;
  int64_t sent_bytes_ = 0;
};

}  // namespace caravan::nccl
