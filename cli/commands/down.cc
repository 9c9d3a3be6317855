// caravan down: stops a running cluster.

#include <nlohmann/json.hpp>

#include <chrono>
#include <thread>

#include "cli/client/admin_client.h"

namespace caravan::cli {
namespace {

constexpr std::chrono::seconds kTimeout{60};
constexpr std::chrono::milliseconds kPollPeriod{50};

class DownCommand final : public Command {
 public:
  void Declare(Options& options) override { admin_.Declare(options); }

  Status Run() override {
    ASSIGN_OR_RETURN(ApiClient client, admin_.Connect());
    RETURN_IF_ERROR(client.Post("/shutdown", ApiClient::Json::object()).status());

    const auto deadline = std::chrono::steady_clock::now() + kTimeout;
    while (CheckReachable(client).ok()) {
      if (std::chrono::steady_clock::now() > deadline) {
        return Error(StatusCode::kDeadlineExceeded, "{} still answers {} s after it was told to stop; see its log",
                     client.url(), kTimeout.count());
      }
      std::this_thread::sleep_for(kPollPeriod);
    }
    return OkStatus();
  }

 private:
  AdminFlags admin_;
};

}  // namespace

std::unique_ptr<Command> NewDownCommand() { return std::make_unique<DownCommand>(); }

}  // namespace caravan::cli
