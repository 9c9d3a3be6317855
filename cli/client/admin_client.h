// The client of a running cluster's admin routes, which `scale`, `drain` and `down` share.
#pragma once

#include <optional>
#include <string>

#include "cli/client/api_client.h"
#include "cli/command.h"
#include "cli/flags.h"

namespace caravan::cli {

// Fails if no server responds or its certificate is not trusted. Any HTTP response counts as success, because a cluster
// that is not ready responds with an error.
Status CheckReachable(ApiClient& client);

class AdminFlags {
 public:
  void Declare(Options& options);

  // Returns a client that authenticates with the admin secret.
  StatusOr<ApiClient> Connect() const;

  // Requests a new plan, waits until the cluster serves with it, and then prints `outcome`.
  Status ChangePlan(std::string_view path, const ApiClient::Json& body, std::string_view outcome) const;

 private:
  std::optional<std::string> credentials_;
  ClientFlags client_;
};

}  // namespace caravan::cli
