#include "worker/nccl/routes.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "worker/group/exchange.h"

namespace caravan::worker::nccl {
namespace {

// A send occupies this many thread blocks of the GPU while it waits for the next stage.
constexpr int kLinkCtas = 4;

}  // namespace

Routes::Routes(kernels::Device& device, Link* next)
    : device_(device), streams_(device.streams() != nullptr ? *device.streams() : host_streams_), plain_next_(next) {}

StatusOr<std::unique_ptr<Routes>> Routes::Open(kernels::Device& device, const RouteOptions& options,
                                               const std::stop_token& stop) {
  std::unique_ptr<Routes> routes(new Routes(device, options.next));
  if (!options.routes.any()) return routes;
  ASSIGN_OR_RETURN(routes->communicators_, Communicators::Open(routes->streams_, stop, options.timeout));
  ASSIGN_OR_RETURN(routes->warmup_buffer_, device.Allocate(1 + std::max(options.share.size(), options.next_members)));
  ASSIGN_OR_RETURN(routes->warmup_stream_, routes->streams_.NewSideStream());

  // Even stages connect to their successor first and odd stages to their predecessor, so a pipeline of any length
  // connects in two rounds.
  const bool out_first = options.routes.stage % 2 == 0;
  if (options.routes.out && out_first) RETURN_IF_ERROR(routes->OpenOut(options));
  if (options.routes.in) RETURN_IF_ERROR(routes->OpenIn(options));
  if (options.routes.out && !out_first) RETURN_IF_ERROR(routes->OpenOut(options));
  if (options.routes.group) RETURN_IF_ERROR(routes->OpenGroup(options));
  routes->communicators_->Established();
  return routes;
}

Status Routes::OpenIn(const RouteOptions& options) {
  std::optional<std::string> id;
  RETURN_IF_ERROR(communicators_->Await([&] { return (id = options.unique_ids->For(options.epoch)).has_value(); }));
  ASSIGN_OR_RETURN(const Channel channel, Join(*id, 1 + options.share.member, 1 + options.share.size(), true));
  in_.emplace(channel);
  receive_floats_ = options.sizes.in;
  ASSIGN_OR_RETURN(receive_buffer_, device_.Allocate(receive_floats_));
  return OkStatus();
}

Status Routes::OpenOut(const RouteOptions& options) {
  ASSIGN_OR_RETURN(const std::string id, communicators_->NewId());
  options.send_unique_id({options.epoch, id});
  ASSIGN_OR_RETURN(const Channel channel, Join(id, 0, 1 + options.next_members, true));
  ASSIGN_OR_RETURN(link_, NcclLink::Open(channel, options.sizes.out, *options.next));
  return OkStatus();
}

Status Routes::OpenGroup(const RouteOptions& options) {
  std::array<float, Communicators::kIdBytes / sizeof(float)> words{};
  if (options.share.member == 0) {
    ASSIGN_OR_RETURN(const std::string id, communicators_->NewId());
    id.copy(reinterpret_cast<char*>(words.data()), sizeof words);
  }
  std::vector<size_t> counts(options.share.size());
  counts.front() = words.size();
  RETURN_IF_ERROR(options.group->Gather(words, counts, Exchange::Audience::kAll));
  const std::string_view id(reinterpret_cast<const char*>(words.data()), sizeof words);
  ASSIGN_OR_RETURN(const Channel channel, Join(id, options.share.member, options.share.size(), false));
  ASSIGN_OR_RETURN(exchange_, NcclExchange::Open(channel, options.sizes.exchange));
  group_ = options.group;
  return OkStatus();
}

// NCCL connects two ranks lazily, in their first transfer, which blocks the host until both take part. So a warm-up
// transfer runs now in each direction that will be used, and no later send blocks the host on its receiver.
StatusOr<Channel> Routes::Join(std::string_view id, int rank, int size, bool is_link) {
  ASSIGN_OR_RETURN(const Communicator communicator, communicators_->Join(id, rank, size, is_link ? kLinkCtas : 0));
  std::vector<PeerBuffer> sends, receives;
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    if (!is_link || rank == 0) sends.push_back({peer, {warmup_buffer_->data + rank, 1}});
    if (!is_link || peer == 0) receives.push_back({peer, {warmup_buffer_->data + peer, 1}});
  }
  RETURN_IF_ERROR(communicators_->Transfer(communicator, sends, receives, warmup_stream_->handle()));
  RETURN_IF_ERROR(communicators_->Await([&] { return warmup_stream_->Idle(); }));
  return Channel{device_, streams_, *communicators_, communicator, rank, size};
}

StatusOr<std::span<const float>> Routes::Receive(int64_t floats) {
  if (floats == 0) return std::span<const float>();
  if (floats < 0 || floats > receive_floats_) {
    return Error(StatusCode::kInternal, "a step came with {} activations over NCCL, which has room for {}", floats,
                 receive_floats_);
  }
  const PeerBuffer buffer{0, {receive_buffer_->data, static_cast<size_t>(floats)}};
  RETURN_IF_ERROR(in_->Transfer({}, {&buffer, 1}));
  return std::span<const float>(buffer.values);
}

// A member that aborts may have more collectives queued on its GPU, which can still send values computed from data that
// it never received. So all members pass a barrier on their hosts before the leader reports the step or the next step
// saves pages.
Status Routes::Confirm() {
  RETURN_IF_ERROR(status());
  if (group_ == nullptr) return OkStatus();
  std::vector<float> words(group_->size());
  return group_->Gather(words, std::vector<size_t>(words.size(), 1), Exchange::Audience::kAll);
}

}  // namespace caravan::worker::nccl
