// How the two ends of a link without TLS prove to each other that they hold the cluster's secret.
//
// Neither end sends the secret, because another local user may have taken the port of a process that has ended. The
// connecting end sends a ticket, which is a timestamp and an HMAC, and the accepting end replies with an HMAC of the
// ticket. A captured ticket cannot be replayed: it names its endpoint, and a verifier refuses tickets made before it
// was created or before the last reboot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"
#include "proto/security/credentials.h"

namespace caravan::proto {

inline constexpr size_t kTicketBytes = 20 + Secret::kDigits;

// `endpoint` is the port that is dialled, or the name of the Unix socket. The ticket is text that is safe in an HTTP
// header.
std::string MakeTicket(const Secret& secret, std::string_view endpoint);

// Returns the reply with which the accepting end proves that it has the secret too.
Secret ReplyToTicket(const Secret& secret, std::string_view ticket);

class TicketVerifier {
 public:
  // Create the verifier after the port or socket name has been bound.
  TicketVerifier(Secret secret, std::string endpoint);

  // Fails with kUnauthenticated for a ticket that is forged or is for another endpoint, and with kUnavailable for one
  // that is too old.
  Status Check(std::string_view ticket) const;

 private:
  Secret secret_;
  std::string endpoint_;
  std::string created_at_;
};

}  // namespace caravan::proto
