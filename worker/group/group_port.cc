#include "worker/group/group_port.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "proto/security/gate.h"
#include "proto/security/ticket.h"
#include "worker/group/mesh.h"
#include "worker/group/tls_pipe.h"

namespace caravan {
namespace {

// All that a caller says before its pipe opens.
struct Greeting {
  std::array<char, kTicketBytes> ticket{};
  uint32_t member = 0;
  uint64_t meeting = 0;
};
static_assert(std::has_unique_object_representations_v<Greeting>, "or its padding would be sent");

// To the ticket. Over a local socket the pipe's memory comes with it.
using Answer = std::array<char, Secret::kDigits>;

Status Left() { return Error(StatusCode::kCancelled, "it has left its group"); }

// Waits for `watched`, unless `alarm` is raised.
Status Await(pollfd watched, const Descriptor& alarm) {
  std::array both{watched, pollfd{alarm.get(), POLLIN}};
  while (poll(both.data(), both.size(), -1) < 0) {
    if (errno != EINTR) return SystemError("cannot wait for its group");
  }
  return both.back().revents == 0 ? OkStatus() : Left();
}

// Calls `move` with what is left of `message` until nothing is.
template <class Message, class Move>
Status MoveWhole(Message& message, Pipe& line, bool sending, const Descriptor& alarm, const Move& move) {
  for (std::span<std::byte> rest = std::as_writable_bytes(std::span(&message, 1)); !rest.empty();) {
    const std::optional<size_t> count = move(rest);
    if (!count) return Error(StatusCode::kUnavailable, "it cannot be reached, or has another cluster's credentials");
    if (*count == 0) RETURN_IF_ERROR(Await(line.Doze(sending, !sending), alarm));
    rest = rest.subspan(*count);
  }
  return OkStatus();
}

std::optional<size_t> Send(Pipe& line, std::span<std::byte> bytes) {
  iovec part{bytes.data(), bytes.size()};
  return line.Send({&part, 1});
}

std::optional<size_t> Receive(Pipe& line, std::span<std::byte> bytes) {
  iovec part{bytes.data(), bytes.size()};
  return line.Receive({&part, 1});
}

}  // namespace

struct GroupPort::Caller {
  Greeting greeting;
  std::unique_ptr<Pipe> pipe;
};

// What the gate's thread shares with the one that attends.
struct GroupPort::Lobby {
  const Secret secret;
  const TlsPipes tls;
  const Door network_door;
  const Door local_door;

  std::mutex mutex;
  std::condition_variable_any arrival;
  std::list<Caller> callers;  // admitted, and perhaps early for a later meeting
};

class GroupPort::Interview final : public Gate::Visit {
 public:
  Interview(Lobby& lobby, Descriptor socket, bool tls)
      : lobby_(lobby),
        tls_(tls),
        local_(OwnAddress(socket).host.empty()),
        line_(tls ? lobby.tls.Open(std::move(socket), /*dialled=*/false) : OpenSocketPipe(std::move(socket))) {}

  std::optional<short> Advance() override {
    while (heard_ < sizeof(greeting_)) {
      const auto count = Receive(*line_, std::as_writable_bytes(std::span(&greeting_, 1)).subspan(heard_));
      if (!count) return std::nullopt;
      if (*count == 0) return line_->Doze(/*sending=*/false, /*receiving=*/true).events;
      heard_ += *count;
    }
    if (StatusOr<std::unique_ptr<Pipe>> pipe = Admit(); pipe.ok()) {
      const std::lock_guard lock(lobby_.mutex);
      lobby_.callers.push_back({greeting_, *std::move(pipe)});
      lobby_.arrival.notify_all();
    }
    return std::nullopt;
  }

 private:
  StatusOr<std::unique_ptr<Pipe>> Admit() {
    const std::string_view ticket(greeting_.ticket.data(), greeting_.ticket.size());
    if (!tls_) RETURN_IF_ERROR((local_ ? lobby_.local_door : lobby_.network_door).Check(ticket));
    std::string answer = AnswerTo(lobby_.secret, ticket).text();
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(answer));
    if (local_) {
      ASSIGN_OR_RETURN(const Descriptor memory, CreatePipeMemory());
      ASSIGN_OR_RETURN(Descriptor socket, Descriptor::Adopt(line_->socket().Duplicate().Release(), "cannot answer"));
      RETURN_IF_ERROR(SendWith(socket, bytes, memory));
      return OpenMemoryPipe(std::move(socket), memory, /*first=*/true);
    }
    // A new socket has room for this much.
    if (Send(*line_, bytes) != bytes.size()) return Error(StatusCode::kUnavailable, "cannot answer");
    return std::move(line_);
  }

  Lobby& lobby_;
  const bool tls_;
  const bool local_;
  std::unique_ptr<Pipe> line_;
  Greeting greeting_;
  size_t heard_ = 0;
};

GroupPort::GroupPort() = default;

GroupPort::~GroupPort() = default;

StatusOr<std::unique_ptr<GroupPort>> GroupPort::Open(const Listening& where, const Credentials& credentials) {
  std::unique_ptr<GroupPort> port(new GroupPort);
  GroupAddress& address = port->address_;
  address.local = "caravan-" + Secret::Generate().text();  // nobody can take a name first that nobody can guess
  std::vector<Descriptor> listeners(2);
  ASSIGN_OR_RETURN(listeners[0], where.Open(address.network));
  ASSIGN_OR_RETURN(listeners[1], ListenLocally(address.local));
  ASSIGN_OR_RETURN(TlsPipes tls, TlsPipes::For(credentials.tls()));
  const Secret& secret = credentials.secret();
  port->lobby_ = std::unique_ptr<Lobby>(
      new Lobby{secret, std::move(tls), {secret, std::to_string(address.network.port)}, {secret, address.local}});
  const auto receive = [&lobby = *port->lobby_](Descriptor socket, bool over_tls) {
    return std::make_unique<Interview>(lobby, std::move(socket), over_tls);
  };
  ASSIGN_OR_RETURN(port->gate_, Gate::Open(std::move(listeners), receive));
  return port;
}

StatusOr<std::unique_ptr<Exchange>> GroupPort::Attend(const Meeting& meeting, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Descriptor alarm, Descriptor::Adopt(eventfd(0, EFD_CLOEXEC), "cannot create an event"));
  const std::stop_callback on_stop(stop, [&] { eventfd_write(alarm.get(), 1); });

  std::vector<std::unique_ptr<Pipe>> pipes(meeting.members.size());
  for (int peer = 0; peer < meeting.member; ++peer) {
    const GroupAddress& address = meeting.members[peer];
    StatusOr<std::unique_ptr<Pipe>> pipe = Call(address, meeting, alarm);
    RETURN_IF_ERROR(At(fmt::format("member {} of its group, at {}", peer, address.network.ToString()), pipe.status()));
    pipes[peer] = *std::move(pipe);
  }
  RETURN_IF_ERROR(SeatCallers(meeting, pipes, stop));
  memory_pipes_ =
      static_cast<int>(std::ranges::count_if(pipes, [](const auto& pipe) { return pipe && pipe->shares_memory(); }));
  network_pipes_ = static_cast<int>(pipes.size()) - 1 - memory_pipes_;
  return ExchangeOver(meeting.member, std::move(pipes), &sent_bytes_);
}

StatusOr<std::unique_ptr<Pipe>> GroupPort::Call(const GroupAddress& peer, const Meeting& meeting,
                                                const Descriptor& alarm) const {
  // The workers of one node may be in containers that share no local sockets.
  Descriptor local = peer.local.empty() ? Descriptor() : DialLocally(peer.local).value_or(Descriptor());
  std::unique_ptr<Pipe> line;
  if (local) {
    line = OpenSocketPipe(local.Duplicate());
  } else {
    Address address = peer.network;
    ASSIGN_OR_RETURN(address.host, ResolveHost(peer.network.host));
    ASSIGN_OR_RETURN(Descriptor socket, DialNetwork(address));
    line = address.IsLoopback() ? OpenSocketPipe(std::move(socket))
                                : lobby_->tls.Open(std::move(socket), /*dialled=*/true);
  }

  const std::string ticket = MakeTicket(lobby_->secret, local ? peer.local : std::to_string(peer.network.port));
  Greeting greeting{.member = static_cast<uint32_t>(meeting.member), .meeting = meeting.number};
  std::ranges::copy(ticket, greeting.ticket.begin());
  RETURN_IF_ERROR(MoveWhole(greeting, *line, /*sending=*/true, alarm,
                            [&](std::span<std::byte> rest) { return Send(*line, rest); }));
  Answer answer{};
  Descriptor memory;
  RETURN_IF_ERROR(MoveWhole(answer, *line, /*sending=*/false, alarm, [&](std::span<std::byte> rest) {
    return local ? ReceiveWith(local, rest, memory) : Receive(*line, rest);
  }));
  if (!AnswerTo(lobby_->secret, ticket).Matches({answer.data(), answer.size()})) {
    return Error(StatusCode::kUnavailable, "it has another cluster's credentials");
  }
  if (local) return OpenMemoryPipe(std::move(local), memory, /*first=*/false);
  return line;
}

Status GroupPort::SeatCallers(const Meeting& meeting, std::vector<std::unique_ptr<Pipe>>& pipes,
                              const std::stop_token& stop) {
  std::list<Caller>& callers = lobby_->callers;
  std::unique_lock lock(lobby_->mutex);
  while (true) {
    callers.remove_if([&](const Caller& caller) { return caller.greeting.meeting < meeting.number; });
    if (std::count(pipes.begin(), pipes.end(), nullptr) == 1) return OkStatus();
    const auto find_due = [&] {
      return std::ranges::find(callers, meeting.number, [](const Caller& caller) { return caller.greeting.meeting; });
    };
    if (!lobby_->arrival.wait(lock, stop, [&] { return find_due() != callers.end(); })) return Left();
    const auto due = find_due();
    Caller caller = std::move(*due);
    callers.erase(due);
    const uint32_t member = caller.greeting.member;
    if (std::cmp_less_equal(member, meeting.member) || member >= pipes.size() || pipes[member]) {
      return Invalid("a worker called as member {} of its group, and none such was expected", member);
    }
    pipes[member] = std::move(caller.pipe);
  }
}

}  // namespace caravan
