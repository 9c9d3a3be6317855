#include "worker/nccl/routes.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "worker/group/exchange.h"

namespace caravan::nccl {
namespace {

// A send occupies this many of the GPU's processors while it waits for the next stage.
constexpr int kLinkBlocks = 4;

}  // namespace

Routes::Routes(Device& device, Link* next)
    : device_(device), streams_(device.streams() != nullptr ? *device.streams() : host_streams_), plain_next_(next) {}

StatusOr<std::unique_ptr<Routes>> Routes::Open(Device& device, const RouteOptions& options,
                                               const std::stop_token& stop) {
  std::unique_ptr<Routes> routes(new Routes(device, options.next));
  if (!options.routes.any()) return routes;
  ASSIGN_OR_RETURN(routes->communicators_, Communicators::Open(routes->streams_, stop, options.patience));
  ASSIGN_OR_RETURN(routes->greetings_, device.Allocate(1 + std::max(options.share.size(), options.next_members)));
  ASSIGN_OR_RETURN(routes->greeting_stream_, routes->streams_.NewSideStream());

  // Every other boundary connects first, so that a pipeline of any length takes two turns.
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
  RETURN_IF_ERROR(communicators_->Await([&] { return (id = options.offers->For(options.epoch)).has_value(); }));
  ASSIGN_OR_RETURN(const Channel channel, Join(*id, 1 + options.share.member, 1 + options.share.size(), true));
  in_.emplace(channel);
  inlet_floats_ = options.sizes.in;
  ASSIGN_OR_RETURN(inlet_, device_.Allocate(inlet_floats_));
  return OkStatus();
}

Status Routes::OpenOut(const RouteOptions& options) {
  ASSIGN_OR_RETURN(const std::string id, communicators_->NewId());
  options.offer({options.epoch, id});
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

// NCCL connects two ranks in their first transfer, which needs both at once. So they greet each other now, in each
// direction that will be used, and no later send waits on the host for its receiver.
StatusOr<Channel> Routes::Join(std::string_view id, int rank, int size, bool is_link) {
  ASSIGN_OR_RETURN(const Communicator communicator, communicators_->Join(id, rank, size, is_link ? kLinkBlocks : 0));
  std::vector<Parcel> sends, receives;
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    if (!is_link || rank == 0) sends.push_back({peer, {greetings_->data + rank, 1}});
    if (!is_link || peer == 0) receives.push_back({peer, {greetings_->data + peer, 1}});
  }
  RETURN_IF_ERROR(communicators_->Transfer(communicator, sends, receives, greeting_stream_->handle()));
  RETURN_IF_ERROR(communicators_->Await([&] { return greeting_stream_->Idle(); }));
  return Channel{device_, streams_, *communicators_, communicator, rank, size};
}

StatusOr<std::span<const float>> Routes::Receive(int64_t floats) {
  if (floats == 0) return std::span<const float>();
  if (floats < 0 || floats > inlet_floats_) {
    return Error(StatusCode::kInternal, "a step came with {} activations over NCCL, which has room for {}", floats,
                 inlet_floats_);
  }
  const Parcel parcel{0, {inlet_->data, static_cast<size_t>(floats)}};
  RETURN_IF_ERROR(in_->Transfer({}, {&parcel, 1}));
  return std::span<const float>(parcel.values);
}

// A member that aborts has more exchanges queued on its GPU, which may still deliver terms computed from what it never
// received. So every member hears from every other's host, before the leader reports or the next step saves pages.
Status Routes::Confirm() {
  RETURN_IF_ERROR(status());
  if (group_ == nullptr) return OkStatus();
  std::vector<float> words(group_->size());
  return group_->Gather(words, std::vector<size_t>(words.size(), 1), Exchange::Audience::kAll);
}

}  // namespace caravan::nccl
