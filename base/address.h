// Where a server listens.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

struct Address {
  std::string host;  // a name or a numeric address, without brackets
  int port = 0;      // 0 asks for any free port

  // "HOST:PORT", with brackets around an IPv6 address.
  std::string ToString() const;
  bool IsLoopback() const;
  bool operator==(const Address&) const = default;
};

// Reads what ToString writes. "localhost" becomes 127.0.0.1.
StatusOr<Address> ParseAddress(std::string_view text);

}  // namespace caravan
