// caravan down: stops a running cluster.

#include <nlohmann/json.hpp>

#include <chrono>
#include <thread>

#include "cli/api_client.h"
#include "cli/flags.h"
#include "proto/credentials.h"

namespace caravan {
namespace {

constexpr std::chrono::seconds kPatience{60};
constexpr std::chrono::milliseconds kPollPeriod{50};

// Why nothing answers, or else success. Any answer will do, since a cluster that is not ready gives an error.
Status Reach(ApiClient& client) {
  const Status status = client.Get("/health").status();
  return absl::IsUnavailable(status) ? status : OkStatus();
}

class DownCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("--credentials", "DIR", credentials_, "The cluster's credentials (default: where yours are written)");
    client_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create({client_.Url()}));
    RETURN_IF_ERROR(Reach(client));
    // Credentials are filed by port, so those found here could belong to another cluster than the one asked.
    if (!credentials_ && !client.IsLocal()) {
      return Invalid("{} is not an address of this machine; run this on the coordinator's, or give --credentials",
                     client.url());
    }
    ASSIGN_OR_RETURN(const Secret secret,
                     Secret::Find(credentials_.value_or(DefaultCredentialsFolder()), client.address().port));
    ASSIGN_OR_RETURN(ApiClient owner, ApiClient::Create({client.url(), secret.text()}));
    RETURN_IF_ERROR(owner.Post("/shutdown", ApiClient::Json::object()).status());

    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (Reach(client).ok()) {
      if (std::chrono::steady_clock::now() > deadline) {
        return Error(StatusCode::kDeadlineExceeded, "{} still answers {} s after it was told to stop; see its log",
                     client.url(), kPatience.count());
      }
      std::this_thread::sleep_for(kPollPeriod);
    }
    return OkStatus();
  }

 private:
  std::optional<std::string> credentials_;
  ClientFlags client_;
};

}  // namespace

std::unique_ptr<Command> NewDownCommand() { return std::make_unique<DownCommand>(); }

}  // namespace caravan
