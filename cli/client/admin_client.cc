#include "cli/client/admin_client.h"

#include <nlohmann/json.hpp>

#include "proto/security/credentials.h"

namespace caravan::cli {

Status CheckReachable(ApiClient& client) {
  const Status status = client.Get("/health").status();
  return absl::IsUnavailable(status) || absl::IsUnauthenticated(status) ? status : OkStatus();
}

void AdminFlags::Declare(Options& options) {
  options.Add("--credentials", "DIR", credentials_, "The cluster's credentials (default: where yours are written)");
  client_.Declare(options);
}

StatusOr<ApiClient> AdminFlags::Connect() const {
  Endpoint endpoint = client_.endpoint();
  endpoint.api_key.clear();
  ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create(endpoint));
  RETURN_IF_ERROR(CheckReachable(client));
  // Local credentials are stored by port alone, so for a remote URL they could belong to another cluster.
  if (!credentials_ && !client.IsLocal()) {
    return Invalid("{} is not an address of this machine; run this on the coordinator's, or give --credentials",
                   client.url());
  }
  ASSIGN_OR_RETURN(
      const proto::Secret secret,
      proto::AdminSecret::Find(credentials_.value_or(proto::DefaultCredentialsFolder()), client.address().port));
  endpoint.api_key = secret.text();
  return ApiClient::Create(endpoint);
}

Status AdminFlags::ChangePlan(std::string_view path, const ApiClient::Json& body, std::string_view outcome) const {
  ASSIGN_OR_RETURN(ApiClient client, Connect());
  RETURN_IF_ERROR(CheckReachable(client));
  client.DisableResponseTimeout();
  const Status status = client.Post(path, body).status();
  if (absl::IsUnavailable(status)) {
    return Error(status.code(), "{}; `caravan status` shows whether the change was made", Message(status));
  }
  if (status.ok()) fmt::print("{}\n", outcome);
  return status;
}

}  // namespace caravan::cli
