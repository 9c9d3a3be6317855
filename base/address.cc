#include "base/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include "base/parse.h"

namespace caravan {

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

bool Address::IsLoopback() const {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  in6_addr v6{};
  return inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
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
