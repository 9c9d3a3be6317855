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
#include "worker/nccl/unique_ids.h"

namespace caravan::worker {
class Exchange;
}  // namespace caravan::worker

namespace caravan::worker::nccl {

inline constexpr std::chrono::seconds kConnectTimeout{60};

// The inputs of Routes::Open. NCCL's unique ids are sent over these links, which are authenticated. Everything that is
// pointed to must outlive the routes.
struct RouteOptions {
  proto::NcclRoutes routes;
  proto::Epoch epoch = 0;
  GroupShare share;
  model::NcclSizes sizes;

  const UniqueIds* unique_ids = nullptr;  // for routes.in
  Exchange* group = nullptr;              // for routes.group; whoever requests a stop must also abort it

  // These three are for routes.out.
  Link* next = nullptr;
  int next_members = 0;
  std::function<void(proto::NcclUniqueId)> send_unique_id;

  std::chrono::seconds timeout = kConnectTimeout;
};

// Only the device's thread may call it. Communicators describes how routes fail.
class Routes {
 public:
  // Returns once every route has completed a warm-up transfer. Without any routes, it does not need NCCL.
  static StatusOr<std::unique_ptr<Routes>> Open(kernels::Device& device, const RouteOptions& options,
                                                const std::stop_token& stop);

  // Receives a step's `floats` activations from the previous stage. They are in device memory, and valid for the
  // operations that are enqueued before the next call. Every step that announces activations must receive them, in
  // order, even if it will not run.
  StatusOr<std::span<const float>> Receive(int64_t floats);

  // Returns null unless the group's collectives use NCCL.
  DeviceExchange* exchange() const { return exchange_.get(); }

  // Returns the bytes that exchange() has sent since the last call.
  int64_t TakeExchangedBytes() { return exchange_ ? exchange_->TakeSentBytes() : 0; }

  // Returns the link to the next stage: an NcclLink for routes.out, and otherwise RouteOptions::next.
  Link* next() const { return link_ ? link_.get() : plain_next_; }

  // Call it when the device has finished a step. The step's results are valid only if it succeeds.
  Status Confirm();

  Status status() const { return communicators_ ? communicators_->status() : OkStatus(); }

 private:
  Routes(kernels::Device& device, Link* next);

  Status OpenIn(const RouteOptions& options);
  Status OpenGroup(const RouteOptions& options);
  Status OpenOut(const RouteOptions& options);
  StatusOr<Channel> Join(std::string_view id, int rank, int size, bool is_link);

  kernels::Device& device_;
  HostStreams host_streams_;
  kernels::Streams& streams_;
  Link* const plain_next_;

  std::unique_ptr<kernels::Buffer> warmup_buffer_;
  std::unique_ptr<kernels::SideStream> warmup_stream_;
  std::optional<Channel> in_;
  std::unique_ptr<kernels::Buffer> receive_buffer_;
  int64_t receive_floats_ = 0;
  Exchange* group_ = nullptr;
  std::unique_ptr<NcclExchange> exchange_;
  std::unique_ptr<NcclLink> link_;

  // This is declared last, so that it is destroyed, and its transfers have ended, before their buffers are freed.
  std::unique_ptr<Communicators> communicators_;
};

}  // namespace caravan::worker::nccl
