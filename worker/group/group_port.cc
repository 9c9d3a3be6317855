#include "worker/group/group_port.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <list>
#include <utility>

#include "base/mutex.h"
#include "proto/security/acceptor.h"
#include "proto/security/ticket.h"
#include "worker/group/mesh.h"
#include "worker/group/tls_pipe.h"

namespace caravan::worker {
namespace {

// The only message that a dialling member sends before its pipe opens.
struct PeerHello {
  std::array<char, proto::kTicketBytes> ticket{};
  uint32_t member = 0;
  uint64_t rendezvous = 0;
};
static_assert(std::has_unique_object_representations_v<PeerHello>, "or its padding would be sent");

// The accepting member's reply to the ticket. Over a Unix socket, the descriptor of the pipe's shared memory is
// attached.
using TicketReply = std::array<char, proto::Secret::kDigits>;

Status Cancelled() { return Error(StatusCode::kCancelled, "it has left its group"); }

// Waits for the events of `watched`, or fails once `wakeup` is signalled.
Status Await(pollfd watched, const Descriptor& wakeup) {
  std::array both{watched, pollfd{wakeup.get(), POLLIN}};
  while (poll(both.data(), both.size(), -1) < 0) {
    if (errno != EINTR) return SystemError("cannot wait for its group");
  }
  return both.back().revents == 0 ? OkStatus() : Cancelled();
}

// Sends or receives all of `message`, by calling `move` with the remaining bytes until there are none.
template <class Message, class Move>
Status MoveWhole(Message& message, Pipe& pipe, bool sending, const Descriptor& wakeup, const Move& move) {
  for (std::span<std::byte> rest = std::as_writable_bytes(std::span(&message, 1)); !rest.empty();) {
    const std::optional<size_t> count = move(rest);
    if (!count) return Error(StatusCode::kUnavailable, "it cannot be reached, or has another cluster's credentials");
    if (*count == 0) RETURN_IF_ERROR(Await(pipe.PrepareWait(sending, !sending), wakeup));
    rest = rest.subspan(*count);
  }
  return OkStatus();
}

std::optional<size_t> Send(Pipe& pipe, std::span<std::byte> bytes) {
  iovec part{bytes.data(), bytes.size()};
  return pipe.Send({&part, 1});
}

std::optional<size_t> Receive(Pipe& pipe, std::span<std::byte> bytes) {
  iovec part{bytes.data(), bytes.size()};
  return pipe.Receive({&part, 1});
}

}  // namespace

struct GroupPort::AcceptedPeer {
  PeerHello hello;
  std::unique_ptr<Pipe> pipe;
};

// The state that the acceptor's thread shares with the thread that calls Connect.
struct GroupPort::Shared {
  const proto::Secret secret;
  const TlsPipes tls;
  const proto::TicketVerifier network_verifier;
  const proto::TicketVerifier local_verifier;

  Mutex mutex;
  std::condition_variable_any peer_accepted;
  // These peers have authenticated. Some may be early for a later rendezvous.
  std::list<AcceptedPeer> accepted ABSL_GUARDED_BY(mutex);
};

class GroupPort::InboundHandshake final : public proto::Acceptor::Handshake {
 public:
  InboundHandshake(Shared& shared, Descriptor socket, bool tls)
      : shared_(shared),
        tls_(tls),
        local_(OwnAddress(socket).host.empty()),
        pipe_(tls ? shared.tls.Open(std::move(socket), /*dialled=*/false) : OpenSocketPipe(std::move(socket))) {}

  std::optional<short> Advance() override {
    while (received_ < sizeof(hello_)) {
      const auto count = Receive(*pipe_, std::as_writable_bytes(std::span(&hello_, 1)).subspan(received_));
      if (!count) return std::nullopt;
      if (*count == 0) return pipe_->PrepareWait(/*sending=*/false, /*receiving=*/true).events;
      received_ += *count;
    }
    if (StatusOr<std::unique_ptr<Pipe>> pipe = Authenticate(); pipe.ok()) {
      const MutexLock lock(shared_.mutex);
      shared_.accepted.push_back({hello_, *std::move(pipe)});
      shared_.peer_accepted.notify_all();
    }
    return std::nullopt;
  }

 private:
  StatusOr<std::unique_ptr<Pipe>> Authenticate() {
    const std::string_view ticket(hello_.ticket.data(), hello_.ticket.size());
    if (!tls_) RETURN_IF_ERROR((local_ ? shared_.local_verifier : shared_.network_verifier).Check(ticket));
    std::string reply = proto::ReplyToTicket(shared_.secret, ticket).text();
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(reply));
    if (local_) {
      ASSIGN_OR_RETURN(const Descriptor memory, CreatePipeMemory());
      ASSIGN_OR_RETURN(Descriptor socket, Descriptor::Adopt(pipe_->socket().Duplicate().Release(), "cannot answer"));
      RETURN_IF_ERROR(SendWithDescriptor(socket, bytes, memory));
      return OpenMemoryPipe(std::move(socket), memory, /*first=*/true);
    }
    // A new socket's buffer always has room for the reply.
    if (Send(*pipe_, bytes) != bytes.size()) return Error(StatusCode::kUnavailable, "cannot answer");
    return std::move(pipe_);
  }

  Shared& shared_;
  const bool tls_;
  const bool local_;
  std::unique_ptr<Pipe> pipe_;
  PeerHello hello_;
  size_t received_ = 0;
};

GroupPort::GroupPort() = default;

GroupPort::~GroupPort() = default;

StatusOr<std::unique_ptr<GroupPort>> GroupPort::Open(const proto::ListenOptions& where,
                                                     const proto::Credentials& credentials) {
  std::unique_ptr<GroupPort> port(new GroupPort);
  proto::GroupAddress& address = port->address_;
  address.local = "caravan-" + proto::Secret::Generate().text();  // random, so that no other user can bind it first
  std::vector<Descriptor> listeners(2);
  ASSIGN_OR_RETURN(listeners[0], where.Open(address.network));
  ASSIGN_OR_RETURN(listeners[1], ListenLocally(address.local));
  ASSIGN_OR_RETURN(TlsPipes tls, TlsPipes::For(credentials.tls()));
  const proto::Secret& secret = credentials.secret();
  port->shared_ = std::unique_ptr<Shared>(
      new Shared{secret, std::move(tls), {secret, std::to_string(address.network.port)}, {secret, address.local}});
  const auto receive = [&shared = *port->shared_](Descriptor socket, bool over_tls) {
    return std::make_unique<InboundHandshake>(shared, std::move(socket), over_tls);
  };
  ASSIGN_OR_RETURN(port->acceptor_, proto::Acceptor::Open(std::move(listeners), receive));
  return port;
}

StatusOr<std::unique_ptr<Exchange>> GroupPort::Connect(const proto::Rendezvous& rendezvous,
                                                       const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Descriptor wakeup, Descriptor::Adopt(eventfd(0, EFD_CLOEXEC), "cannot create an event"));
  const std::stop_callback on_stop(stop, [&] { eventfd_write(wakeup.get(), 1); });

  std::vector<std::unique_ptr<Pipe>> pipes(rendezvous.members.size());
  for (int peer = 0; peer < rendezvous.member; ++peer) {
    const proto::GroupAddress& address = rendezvous.members[peer];
    StatusOr<std::unique_ptr<Pipe>> pipe = DialPeer(address, rendezvous, wakeup);
    RETURN_IF_ERROR(At(fmt::format("member {} of its group, at {}", peer, address.network.ToString()), pipe.status()));
    pipes[peer] = *std::move(pipe);
  }
  RETURN_IF_ERROR(AwaitHigherRanks(rendezvous, pipes, stop));
  memory_pipes_ =
      static_cast<int>(std::ranges::count_if(pipes, [](const auto& pipe) { return pipe && pipe->shares_memory(); }));
  network_pipes_ = static_cast<int>(pipes.size()) - 1 - memory_pipes_;
  return ExchangeOver(rendezvous.member, std::move(pipes), &sent_bytes_);
}

StatusOr<std::unique_ptr<Pipe>> GroupPort::DialPeer(const proto::GroupAddress& peer,
                                                    const proto::Rendezvous& rendezvous,
                                                    const Descriptor& wakeup) const {
  // Fall back to TCP if the Unix socket is unreachable: the workers of one node may be in separate containers.
  Descriptor local = peer.local.empty() ? Descriptor() : DialLocally(peer.local).value_or(Descriptor());
  std::unique_ptr<Pipe> pipe;
  if (local) {
    pipe = OpenSocketPipe(local.Duplicate());
  } else {
    Address address = peer.network;
    ASSIGN_OR_RETURN(address.host, ResolveHost(peer.network.host));
    ASSIGN_OR_RETURN(Descriptor socket, DialNetwork(address));
    pipe = address.IsLoopback() ? OpenSocketPipe(std::move(socket))
                                : shared_->tls.Open(std::move(socket), /*dialled=*/true);
  }

  const std::string ticket = proto::MakeTicket(shared_->secret, local ? peer.local : std::to_string(peer.network.port));
  PeerHello hello{.member = static_cast<uint32_t>(rendezvous.member), .rendezvous = rendezvous.number};
  std::ranges::copy(ticket, hello.ticket.begin());
  RETURN_IF_ERROR(
      MoveWhole(hello, *pipe, /*sending=*/true, wakeup, [&](std::span<std::byte> rest) { return Send(*pipe, rest); }));
  TicketReply reply{};
  Descriptor memory;
  RETURN_IF_ERROR(MoveWhole(reply, *pipe, /*sending=*/false, wakeup, [&](std::span<std::byte> rest) {
    return local ? ReceiveWithDescriptor(local, rest, memory) : Receive(*pipe, rest);
  }));
  if (!proto::ReplyToTicket(shared_->secret, ticket).Matches({reply.data(), reply.size()})) {
    return Error(StatusCode::kUnavailable, "it has another cluster's credentials");
  }
  if (local) return OpenMemoryPipe(std::move(local), memory, /*first=*/false);
  return pipe;
}

Status GroupPort::AwaitHigherRanks(const proto::Rendezvous& rendezvous, std::vector<std::unique_ptr<Pipe>>& pipes,
                                   const std::stop_token& stop) {
  MutexLock lock(shared_->mutex);
  std::list<AcceptedPeer>& accepted = shared_->accepted;
  while (true) {
    accepted.remove_if([&](const AcceptedPeer& peer) { return peer.hello.rendezvous < rendezvous.number; });
    if (std::count(pipes.begin(), pipes.end(), nullptr) == 1) return OkStatus();
    auto next = accepted.end();
    const auto has_arrived = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(shared_->mutex) {
      next = std::ranges::find(accepted, rendezvous.number,
                               [](const AcceptedPeer& peer) { return peer.hello.rendezvous; });
      return next != accepted.end();
    };
    if (!shared_->peer_accepted.wait(lock, stop, has_arrived)) return Cancelled();
    AcceptedPeer peer = std::move(*next);
    accepted.erase(next);
    const uint32_t member = peer.hello.member;
    if (std::cmp_less_equal(member, rendezvous.member) || member >= pipes.size() || pipes[member]) {
      return Invalid("a worker called as member {} of its group, and none such was expected", member);
    }
    pipes[member] = std::move(peer.pipe);
  }
}

}  // namespace caravan::worker
