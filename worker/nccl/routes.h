// The NCCL routes of one worker in one epoch: from the stage before, within its group, and to the next stage.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>

#include "worker/nccl/channel.h"
#include "worker/nccl/exchange.h"
#include "worker/nccl/host_streams.h"
#include "worker/nccl/link.h"
#include "worker/nccl/offers.h"

namespace caravan {
class Exchange;
}

namespace caravan::nccl {

inline constexpr std::chrono::seconds kConnectPatience{60};

// What the routes are made from. Ids travel over these links, which are authenticated. All must outlive the routes.
struct RouteOptions {
  NcclRoutes routes;
  Epoch epoch = 0;
  GroupShare share;
  Sizes sizes;

  const Offers* offers = nullptr;  // for routes.in
  Exchange* group = nullptr;       // for routes.group; whoever asks to stop also aborts it

  // For routes.out.
  Link* next = nullptr;
  int next_members = 0;
  std::function<void(NcclOffer)> offer;

  std::chrono::seconds patience = kConnectPatience;
};

// For the device's thread. See Communicators for how they fail.
class Routes {
 public:
  // Returns when every route has carried a value. With no routes, it needs no NCCL.
  static StatusOr<std::unique_ptr<Routes>> Open(Device& device, const RouteOptions& options,
                                                const std::stop_token& stop);

  // Takes a step's `floats` from the stage before. They are in the device's memory, for its operations from now until
  // the next call. Every step that announces some must be received, in order, even if it will not run.
  StatusOr<std::span<const float>> Receive(int64_t floats);

  // Null unless the group exchanges over NCCL.
  DeviceExchange* exchange() const { return exchange_.get(); }

  // What that has sent since the last call.
  int64_t TakeExchangedBytes() { return exchange_ ? exchange_->TakeSentBytes() : 0; }

  // That of the options, or one that takes its activations over NCCL.
  Link* next() const { return link_ ? link_.get() : plain_next_; }

  // Call it when the device has finished a step. The step's results count only if it succeeds.
  Status Confirm();

  Status status() const { return communicators_ ? communicators_->status() : OkStatus(); }

 private:
  Routes(Device& device, Link* next);

  Status OpenIn(const RouteOptions& options);
  Status OpenGroup(const RouteOptions& options);
  Status OpenOut(const RouteOptions& options);
  StatusOr<Channel> Join(std::string_view id, int rank, int size, bool is_link);

  Device& device_;
  HostStreams host_streams_;
  Streams& streams_;
  Link* const plain_next_;

  std::unique_ptr<Buffer> greetings_;
  std::unique_ptr<SideStream> greeting_stream_;
  std::optional<Channel> in_;
  std::unique_ptr<Buffer> inlet_;
  int64_t inlet_floats_ = 0;
  Exchange* group_ = nullptr;
  std::unique_ptr<NcclExchange> exchange_;
  std::unique_ptr<NcclLink> link_;

  // Last, so that its transfers have ended before their buffers are freed.
  std::unique_ptr<Communicators> communicators_;
};

}  // namespace caravan::nccl
