// What `scale`, `drain` and `down` share: the way to a running cluster's admin routes.
#pragma once

#include <optional>
#include <string>

#include "cli/client/api_client.h"
#include "cli/command.h"
#include "cli/flags.h"

namespace caravan {

// Why nothing that can be trusted answers, or else success. Any answer will do, since a cluster that is not ready gives
// an error.
Status Reach(ApiClient& client);

class AdminFlags {
 public:
  void Declare(Options& options);

  // A client that shows the admin secret.
  StatusOr<ApiClient> Connect() const;

  // Asks for a new plan, waits until that serves, and then prints `outcome`.
  Status ChangePlan(std::string_view path, const ApiClient::Json& body, std::string_view outcome) const;

 private:
  std::optional<std::string> credentials_;
  ClientFlags client_;
};

}  // namespace caravan
