// How the two ends of a link without TLS prove to each other that they hold the cluster's secret.
//
// Neither shows it, because another local user may have taken the port of a process that has ended. What such a user
// collects is of no use later: a ticket names its door, and a door refuses those made before it opened, or before the
// machine last started.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"
#include "proto/security/credentials.h"

namespace caravan {

inline constexpr size_t kTicketBytes = 20 + Secret::kDigits;

// `door` is the port that is dialled, or the name of the local socket. The ticket is text, fit for a header.
std::string MakeTicket(const Secret& secret, std::string_view door);

// What the accepting end sends back.
Secret AnswerTo(const Secret& secret, std::string_view ticket);

class Door {
 public:
  // Make it once the port or name is bound.
  Door(Secret secret, std::string name);

  // kUnauthenticated for a ticket that is forged or another door's, and kUnavailable for one that is too old.
  Status Check(std::string_view ticket) const;

 private:
  Secret secret_;
  std::string name_;
  std::string opened_;
};

}  // namespace caravan
