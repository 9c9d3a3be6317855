// Where a process of a cluster waits for the others.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "base/address.h"
#include "base/status.h"

namespace caravan {

// On loopback its links rest on the cluster's secret. Anywhere else, 0.0.0.0 and :: included, they use mutual TLS.
struct Listening {
  Listening() = default;
  Listening(Address bound) : address(std::move(bound)) {}  // NOLINT(google-explicit-constructor)
  Listening(std::string host, int port) : address{std::move(host), port} {}

  Address address;         // a name is resolved; port 0 is any free one
  int last_port = 0;       // if it is above the address's port, the first free one from there to here is taken
  std::string advertised;  // the host that peers are told to dial, if it is not the one that is bound

  // Calls `bind` with each numeric address that may be taken, until it gives the port that it got, and returns the
  // address for peers. `bind` fails with kUnavailable for a port that is taken, and so does this if all are.
  StatusOr<Address> Take(const std::function<StatusOr<int>(const Address&)>& bind) const;
};

}  // namespace caravan
