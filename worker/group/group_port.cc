#include "worker/group/group_port.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "proto/transport.h"
#include "worker/group/mesh.h"

namespace caravan {
namespace {

// Beyond this many that have not finished their greeting, the oldest is dropped.
constexpr int kMostStrangers = 64;

// All that a caller says before its pipe opens. Over a local socket the pipe's memory comes with it.
struct Greeting {
  std::array<char, 64> secret{};
  uint64_t meeting = 0;
  uint64_t member = 0;
};

// Waits for any of `watched`, unless `alarm` is raised.
Status Await(std::vector<pollfd> watched, const Descriptor& alarm) {
  watched.push_back({alarm.get(), POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0) {
    if (errno != EINTR) return SystemError("cannot wait for its group");
  }
  return watched.back().revents == 0 ? OkStatus() : Error(StatusCode::kCancelled, "it has left its group");
}

}  // namespace

struct GroupPort::Caller {
  Descriptor socket;  // closed once the caller is of no more interest
  Descriptor memory;
  Greeting greeting;
  size_t heard = 0;

  bool has_greeted() const { return heard == sizeof(greeting); }

  void Hear(const Secret& secret) {
    const auto rest = std::as_writable_bytes(std::span(&greeting, 1)).subspan(heard);
    const std::optional<size_t> count = ReceiveWith(socket, rest, memory);
    heard += count.value_or(0);
    if (!count || (has_greeted() && !secret.Matches({greeting.secret.data(), greeting.secret.size()}))) socket = {};
  }
};

GroupPort::GroupPort(Secret secret) : secret_(std::move(secret)) {}

GroupPort::~GroupPort() = default;

StatusOr<std::unique_ptr<GroupPort>> GroupPort::Open(const std::string& host, const Secret& secret) {
  std::unique_ptr<GroupPort> port(new GroupPort(secret));
  // Nobody can take a name first that nobody can guess.
  port->address_ = {.network = {host, 0}, .local = "caravan-" + Secret::Generate().text()};
  RETURN_IF_ERROR(RequireLoopback(port->address_.network));
  ASSIGN_OR_RETURN(port->network_, ListenOnNetwork(port->address_.network));
  ASSIGN_OR_RETURN(port->local_, ListenLocally(port->address_.local));
  return port;
}

StatusOr<std::unique_ptr<Exchange>> GroupPort::Attend(const Meeting& meeting, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Descriptor alarm, Descriptor::Adopt(eventfd(0, EFD_CLOEXEC), "cannot create an event"));
  const std::stop_callback on_stop(stop, [&] { eventfd_write(alarm.get(), 1); });

  std::vector<std::unique_ptr<Pipe>> pipes(meeting.members.size());
  for (int peer = 0; peer < meeting.member; ++peer) {
    StatusOr<std::unique_ptr<Pipe>> pipe = Call(meeting.members[peer], meeting, alarm);
    RETURN_IF_ERROR(At(fmt::format("member {} of its group", peer), pipe.status()));
    pipes[peer] = *std::move(pipe);
  }
  while (true) {
    RETURN_IF_ERROR(SeatCallers(meeting, pipes));
    if (std::count(pipes.begin(), pipes.end(), nullptr) == 1) break;
    RETURN_IF_ERROR(HearCallers(alarm));
  }
  memory_pipes_ =
      static_cast<int>(std::ranges::count_if(pipes, [](const auto& pipe) { return pipe && pipe->shares_memory(); }));
  network_pipes_ = static_cast<int>(pipes.size()) - 1 - memory_pipes_;
  return ExchangeOver(meeting.member, std::move(pipes), &sent_bytes_);
}

StatusOr<std::unique_ptr<Pipe>> GroupPort::Call(const GroupAddress& peer, const Meeting& meeting,
                                                const Descriptor& alarm) const {
  Greeting greeting{.meeting = meeting.number, .member = static_cast<uint64_t>(meeting.member)};
  CARAVAN_CHECK(secret_.text().copy(greeting.secret.data(), greeting.secret.size()) == secret_.text().size());
  const auto bytes = std::as_bytes(std::span(&greeting, 1));

  // The workers of one node may be in containers that share no local sockets.
  if (StatusOr<Descriptor> socket = peer.local.empty() ? Descriptor() : DialLocally(peer.local);
      socket.ok() && *socket) {
    ASSIGN_OR_RETURN(const Descriptor memory, CreatePipeMemory());
    RETURN_IF_ERROR(SendWith(*socket, bytes, memory));
    return OpenMemoryPipe(*std::move(socket), memory, /*first=*/false);
  }
  RETURN_IF_ERROR(RequireLoopback(peer.network));
  ASSIGN_OR_RETURN(Descriptor socket, DialNetwork(peer.network));
  RETURN_IF_ERROR(Await({{socket.get(), POLLOUT}}, alarm));
  RETURN_IF_ERROR(At(peer.network.ToString(), SendWith(socket, bytes, {})));
  return OpenSocketPipe(std::move(socket));
}

Status GroupPort::HearCallers(const Descriptor& alarm) {
  std::vector<pollfd> watched{{network_.get(), POLLIN}, {local_.get(), POLLIN}};
  for (const Caller& caller : callers_) {
    if (!caller.has_greeted()) watched.push_back({caller.socket.get(), POLLIN});
  }
  RETURN_IF_ERROR(Await(std::move(watched), alarm));
  for (const Descriptor* listener : {&network_, &local_}) {
    if (Descriptor socket = Accept(*listener)) callers_.push_back({std::move(socket)});
  }
  int strangers = 0;
  for (auto caller = callers_.rbegin(); caller != callers_.rend(); ++caller) {
    if (!caller->has_greeted()) caller->Hear(secret_);
    if (!caller->has_greeted() && ++strangers > kMostStrangers) caller->socket = {};
  }
  std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
  return OkStatus();
}

Status GroupPort::SeatCallers(const Meeting& meeting, std::vector<std::unique_ptr<Pipe>>& pipes) {
  const auto is_due = [&](const Caller& caller) {
    return caller.has_greeted() && caller.greeting.meeting <= meeting.number;
  };
  for (auto found = callers_.begin(); (found = std::find_if(found, callers_.end(), is_due)) != callers_.end();) {
    Caller caller = std::move(*found);
    found = callers_.erase(found);
    if (caller.greeting.meeting < meeting.number) continue;
    const uint64_t member = caller.greeting.member;
    if (std::cmp_less_equal(member, meeting.member) || member >= pipes.size() || pipes[member]) {
      return Invalid("a worker called as member {} of its group, and none such was expected", member);
    }
    if (caller.memory) {
      ASSIGN_OR_RETURN(pipes[member], OpenMemoryPipe(std::move(caller.socket), caller.memory, /*first=*/true));
    } else {
      pipes[member] = OpenSocketPipe(std::move(caller.socket));
    }
  }
  return OkStatus();
}

}  // namespace caravan
