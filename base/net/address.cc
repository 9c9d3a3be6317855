#include "base/net/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/parse.h"

namespace caravan {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  std::string Host() {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(get(), length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    return host.data();
  }
};

StatusOr<SocketAddress> LookUp(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* all = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "1", &hints, &all)) {
    return Error(StatusCode::kUnavailable, "cannot find the address of {}: {}", host, gai_strerror(error));
  }
  const addrinfo* chosen = all;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = all;
  SocketAddress address{.length = chosen->ai_addrlen};
  std::copy_n(reinterpret_cast<const char*>(chosen->ai_addr), address.length, reinterpret_cast<char*>(address.get()));
  freeaddrinfo(all);
  return address;
}

}  // namespace

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

bool Address::IsLoopback() const {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  in6_addr v6{};
  return inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

StatusOr<PortRange> ParsePorts(std::string_view text) {
  const StatusOr<InclusiveRange> range = ParseRange(text);
  if (range.ok() && range->first >= 1 && range->last <= 65535) return PortRange{range->first, range->last};
  return Invalid("'{}' is not a range of ports from 1 to 65535, such as 7401-7420", text);
}

StatusOr<std::string> ParseHost(std::string_view text) {
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const std::string host(bracketed ? text.substr(1, text.size() - 2) : text);
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) return host;
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; };
  if (host.empty() || host.starts_with('-') || !std::ranges::all_of(host, in_name)) {
    return Invalid("'{}' is not a host's name or address; write one such as 10.0.0.2, without a port", text);
  }
  return host == "localhost" ? "127.0.0.1" : host;
}

StatusOr<std::string> ResolveHost(const std::string& host) {
  ASSIGN_OR_RETURN(SocketAddress address, LookUp(host));
  return address.Host();
}

StatusOr<std::string> RouteTo(const std::string& host) {
  ASSIGN_OR_RETURN(SocketAddress peer, LookUp(host));
  // Connecting a datagram socket only chooses its route.
  const int probe = socket(peer.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  SocketAddress own;
  const bool routed = connect(probe, peer.get(), peer.length) == 0 && getsockname(probe, own.get(), &own.length) == 0;
  StatusOr<std::string> result = routed ? StatusOr<std::string>(own.Host()) : SystemError("no route to " + host);
  close(probe);
  return result;
}

StatusOr<Address> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string_view::npos || host.empty() || host.find_first_of(bracketed ? "/ " : "/ :") != host.npos) {
    return Invalid("'{}' is not an address; write HOST:PORT, such as 127.0.0.1:8080", text);
  }
  const StatusOr<int> port = ParseInteger(text.substr(colon + 1), 0, 65535);
  if (!port.ok()) return At("its port", port.status());
  return Address{std::string(host == "localhost" ? "127.0.0.1" : host), *port};
}

}  // namespace caravan
