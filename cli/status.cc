// caravan status: what a running cluster is doing.

#include <nlohmann/json.hpp>

#include "base/size.h"
#include "cli/api_client.h"
#include "cli/flags.h"
#include "cli/worker_table.h"

namespace caravan {
namespace {

void PrintStatus(const ApiClient::Json& status, const std::string& url) {
  const auto number = [&status](const char* key) { return status.at(key).get<int64_t>(); };
  const auto text = [&status](const char* key) { return status.at(key).get<std::string>(); };
  const bool planned = !status.at("workers").empty();
  fmt::print("{} at {}: {}", planned ? text("model") : "the cluster", url, text("state"));
  if (text("state") == "starting") fmt::print(", {:.0f}% loaded", 100 * status.at("loaded").get<double>());
  if (!text("detail").empty()) fmt::print(" ({})", text("detail"));
  fmt::print("\n");
  if (!planned) return;
  fmt::print("requests: {} running, {} waiting\ncontext: {} tokens; cache: {} of {} tokens free\n\n{}",
             number("running"), number("waiting"), number("context"), number("free_pages") * kPageTokens,
             number("cache_tokens"), WorkerTable(status.at("workers")));
  for (const char* gap = "\n"; const ApiClient::Json& worker : status.at("workers")) {
    const ApiClient::Json& cache = worker.at("expert_cache");
    if (cache.is_null()) continue;
    fmt::print("{}expert cache of {} ({}): {} hits, {} misses, {} read\n", std::exchange(gap, ""),
               worker.at("name").get<std::string>(), FormatBytes(cache.at("bytes")), cache.at("hits").dump(),
               cache.at("misses").dump(), FormatBytes(cache.at("read_bytes")));
  }
}

class StatusCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.AddSwitch("--json", json_, "Print JSON");
    client_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create({client_.Url(), ClientFlags::ApiKey()}));
    ASSIGN_OR_RETURN(const ApiClient::Json status, client.Get("/status"));
    if (json_) {
      fmt::print("{}\n", status.dump(2));
    } else {
      PrintStatus(status, client.url());
    }
    return OkStatus();
  }

 private:
  bool json_ = false;
  ClientFlags client_;
};

}  // namespace

std::unique_ptr<Command> NewStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace caravan
