// Where a process of a cluster listens for the others.
#pragma once

#include <string>
#include <utility>

#include "base/net/address.h"
#include "base/net/socket.h"
#include "base/status.h"

namespace caravan::proto {

struct ListenOptions {
  ListenOptions() = default;
  ListenOptions(Address bound) : address(std::move(bound)) {}  // NOLINT(google-explicit-constructor)
  ListenOptions(std::string host, int port) : address{std::move(host), port} {}

  Address address;         // a name is resolved; port 0 is any free one
  int last_port = 0;       // if above address.port, the first free port of that range is taken
  std::string advertised;  // the host that peers are told to dial, if it differs from the bound one

  // Returns a listening socket, and sets `advertised_address` to the address for peers to dial. Fails with kUnavailable
  // if no port is free.
  StatusOr<Descriptor> Open(Address& advertised_address) const;
};

}  // namespace caravan::proto
