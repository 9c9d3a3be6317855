// Where a server listens.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

struct Address {
  std::string host;  // a name or a numeric address, without brackets
  int port = 0;      // 0 asks for any free port

  // Returns "HOST:PORT", with brackets around an IPv6 address.
  std::string ToString() const;
  bool IsLoopback() const;
  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }
  bool operator==(const Address&) const = default;
};

// The ports that a server may take, from `first` through `last`. The default is port 0 alone, which is any free one.
struct PortRange {
  int first = 0;
  int last = 0;

  bool IsAny() const { return first == 0; }
  bool operator==(const PortRange&) const = default;
};

// Parses "FIRST-LAST", or a single port.
StatusOr<PortRange> ParsePorts(std::string_view text);

// Parses a host name or a numeric address, without a port. "localhost" becomes 127.0.0.1.
StatusOr<std::string> ParseHost(std::string_view text);

// Returns `host` if it is numeric, and otherwise the first address that its name resolves to, preferring IPv4.
StatusOr<std::string> ResolveHost(const std::string& host);

// Returns the local address that this machine would use to reach `host`. No packet is sent.
StatusOr<std::string> RouteTo(const std::string& host);

// Parses "HOST:PORT", as ToString writes it. "localhost" becomes 127.0.0.1.
StatusOr<Address> ParseAddress(std::string_view text);

}  // namespace caravan
