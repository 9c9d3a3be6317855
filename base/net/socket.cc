#include "base/net/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string>
#include <system_error>

namespace caravan {
namespace {

// With this many SYN retries a connect fails in seven seconds, instead of the kernel's usual two minutes.
constexpr int kConnectRetries = 2;

struct Endpoint {
  std::string title;
  sockaddr_storage storage{};
  socklen_t length = 0;

  sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }
};

StatusOr<Endpoint> NetworkEndpoint(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return Invalid("{}: {}", address.ToString(), gai_strerror(error));
  }
  Endpoint endpoint{.title = address.ToString(), .length = found->ai_addrlen};
  std::memcpy(&endpoint.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return endpoint;
}

StatusOr<Endpoint> LocalEndpoint(std::string_view name) {
  sockaddr_un local{.sun_family = AF_UNIX};
  if (name.size() >= sizeof(local.sun_path)) return Invalid("a socket's name has {} bytes", name.size());
  name.copy(&local.sun_path[1], name.size());  // a leading zero selects the abstract namespace
  Endpoint endpoint{.title = fmt::format("@{}", name),
                    .length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())};
  std::memcpy(&endpoint.storage, &local, sizeof(local));
  return endpoint;
}

// Ignores failure, so it is only for options that are optimizations.
void Set(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof(value));
}

StatusOr<Descriptor> OpenSocket(const Endpoint& endpoint) {
  const int family = endpoint.storage.ss_family;
  ASSIGN_OR_RETURN(Descriptor opened, Descriptor::Adopt(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                                                        "cannot open a socket"));
  if (family == AF_UNIX) return opened;
  Set(opened, IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
  Set(opened, IPPROTO_TCP, TCP_SYNCNT, kConnectRetries);
  return opened;
}

StatusOr<Descriptor> Listen(Endpoint& endpoint) {
  ASSIGN_OR_RETURN(Descriptor listener, OpenSocket(endpoint));
  Set(listener, SOL_SOCKET, SO_REUSEADDR, 1);  // connections in TIME_WAIT must not block the port
  if (bind(listener.get(), endpoint.address(), endpoint.length) == 0 && listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  if (errno == EADDRINUSE) {
    return Error(StatusCode::kUnavailable, "cannot listen on {}: the port is in use; choose another", endpoint.title);
  }
  return Invalid("cannot listen on {}: {}; give an address of this machine, and a port that this user may take",
                 endpoint.title, std::generic_category().message(errno));
}

Address AddressOf(const Descriptor& socket, int (*name)(int, sockaddr*, socklen_t*)) {
  Endpoint endpoint{.length = sizeof(sockaddr_storage)};
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (name(socket.get(), endpoint.address(), &endpoint.length) != 0 || endpoint.storage.ss_family == AF_UNIX ||
      getnameinfo(endpoint.address(), endpoint.length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  constexpr std::string_view kMapped = "::ffff:";  // how a socket on :: sees IPv4
  std::string_view text = host.data();
  if (text.starts_with(kMapped) && text.find('.') != text.npos) text.remove_prefix(kMapped.size());
  return {std::string(text), std::stoi(port.data())};
}

StatusOr<Descriptor> Dial(StatusOr<Endpoint> endpoint) {
  RETURN_IF_ERROR(endpoint.status());
  ASSIGN_OR_RETURN(Descriptor dialled, OpenSocket(*endpoint));
  if (connect(dialled.get(), endpoint->address(), endpoint->length) == 0 || errno == EINPROGRESS) return dialled;
  return SystemError("cannot reach " + endpoint->title);
}

// The ancillary data that passes one descriptor with a message (SCM_RIGHTS).
struct alignas(cmsghdr) ControlMessage {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};

  void AttachTo(msghdr& message) {
    message.msg_control = bytes.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
};

}  // namespace

StatusOr<Descriptor> Descriptor::Adopt(int result, std::string_view action) {
  if (result < 0) return SystemError(action);
  return Descriptor(result);
}

Descriptor Descriptor::Duplicate() const { return Descriptor(fcntl(number_, F_DUPFD_CLOEXEC, 0)); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

StatusOr<Descriptor> ListenOnNetwork(Address& address) {
  ASSIGN_OR_RETURN(Endpoint endpoint, NetworkEndpoint(address));
  ASSIGN_OR_RETURN(Descriptor listener, Listen(endpoint));
  address.port = OwnAddress(listener).port;
  return listener;
}

Address OwnAddress(const Descriptor& socket) { return AddressOf(socket, getsockname); }

Address PeerAddress(const Descriptor& socket) { return AddressOf(socket, getpeername); }

StatusOr<Descriptor> ListenLocally(std::string_view name) {
  ASSIGN_OR_RETURN(Endpoint endpoint, LocalEndpoint(name));
  return Listen(endpoint);
}

StatusOr<Descriptor> DialNetwork(const Address& address) { return Dial(NetworkEndpoint(address)); }

StatusOr<Descriptor> DialLocally(std::string_view name) { return Dial(LocalEndpoint(name)); }

Descriptor Accept(const Descriptor& listener) {
  return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

Status SendWithDescriptor(const Descriptor& socket, std::span<const std::byte> bytes, const Descriptor& attached) {
  iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  ControlMessage control;
  if (attached) {
    control.AttachTo(message);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int number = attached.get();
    std::memcpy(CMSG_DATA(header), &number, sizeof(number));
  }
  return sendmsg(socket.get(), &message, MSG_NOSIGNAL) == std::ssize(bytes) ? OkStatus() : SystemError("cannot send");
}

std::optional<size_t> ReceiveWithDescriptor(const Descriptor& socket, std::span<std::byte> bytes,
                                            Descriptor& attached) {
  iovec part{bytes.data(), bytes.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  ControlMessage control;
  control.AttachTo(message);
  const ssize_t result = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      result > 0 && header != nullptr && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof(number));
    attached = Descriptor(number);
  }
  return BytesMoved(result);
}

std::optional<size_t> BytesMoved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

}  // namespace caravan
