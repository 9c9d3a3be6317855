// Where a process of a cluster waits for the others.
#pragma once

#include <string>
#include <utility>

#include "base/net/address.h"
#include "base/net/socket.h"
#include "base/status.h"

namespace caravan {

struct Listening {
  Listening() = default;
  Listening(Address bound) : address(std::move(bound)) {}  // NOLINT(google-explicit-constructor)
  Listening(std::string host, int port) : address{std::move(host), port} {}

  Address address;         // a name is resolved; port 0 is any free one
  int last_port = 0;       // if it is above the address's port, the first free one from there to here is taken
  std::string advertised;  // the host that peers are told to dial, if it is not the one that is bound

  // Sets `taken` to the address for peers to dial. kUnavailable if no port is free.
  StatusOr<Descriptor> Open(Address& taken) const;
};

}  // namespace caravan
