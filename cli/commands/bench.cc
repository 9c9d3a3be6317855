// caravan bench: speed, beside this machine's limits.

#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/size.h"
#include "cli/client/worker_table.h"
#include "cli/flags.h"
#include "cli/launch/local_cluster.h"
#include "cli/measure/benchmark.h"
#include "cli/table.h"
#include "coordinator/http/api_limits.h"

namespace caravan::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxTokens = 1 << 22;

auto ListBetween(int min_value, int max_value) {
  return [min_value, max_value](const std::string& text) -> StatusOr<std::vector<int>> {
    std::vector<int> list;
    for (const absl::string_view item : absl::StrSplit(text, ',')) {
      ASSIGN_OR_RETURN(list.emplace_back(), ParseInteger(std::string(item), min_value, max_value));
    }
    return list;
  };
}

std::string Percent(const Json& share) { return fmt::format("{:.0f}%", 100 * share.get<double>()); }

std::string Rate(const Json& rate) { return rate.is_null() ? "-" : fmt::format("{:.1f}", rate.get<double>()); }

Row ResultRow(const Json& result) {
  const Json& limit = result.at("limit");
  std::string busy;
  for (const Json& share : result.at("busy")) busy += (busy.empty() ? "" : " ") + Percent(share);
  return {result.at("test"),
          result.at("streams").dump(),
          Rate(result.at("tokens_per_second")),
          Rate(result.at("deviation")),
          Rate(result.at("predicted")),
          limit.is_null() ? "-" : Rate(limit.at("tokens_per_second")),
          limit.is_null() ? "-" : limit.at("bound").get<std::string>(),
          limit.is_null() ? "-" : Percent(limit.at("share")),
          busy};
}

// Tabulates each test's time to first token, its speed at the start, middle and end, and its use of the GPUs.
std::string TimelineTable(const Json& results) {
  std::vector<Row> rows = {{"test", "streams", "first token", "start", "middle", "end"}};
  const bool has_gpu = !results.front().at("gpu").is_null();
  if (has_gpu) rows.front().insert(rows.front().end(), {"GPU peak", "syncs", "looped", "syncs in loops"});
  for (const Json& result : results) {
    Row& row = rows.emplace_back(Row{result.at("test"), result.at("streams").dump(),
                                     fmt::format("{:.1f} ms", 1000 * result.at("first_token_seconds").get<double>())});
    const Json& rates = result.at("course");
    for (const char* part : {"start", "middle", "end"}) row.push_back(Rate(rates.is_null() ? rates : rates.at(part)));
    if (!has_gpu) continue;
    const Json& gpu = result.at("gpu");
    const auto count = [&](const char* key) { return fmt::format("{:.0f}", gpu.at(key).get<double>()); };
    row.insert(row.end(), {FormatBytes(gpu.at("peak_bytes")), count("syncs"), count("loop_tokens"),
                           gpu.at("loops") == 0 ? "-" : count("loop_syncs")});
  }
  return FormatTable(rows, 1);
}

void PrintReport(const Json& report) {
  fmt::print("{}: a token reads {} and takes {:.3g} GOP\n", report.at("model").get<std::string>(),
             FormatBytes(report.at("read_bytes_per_token")), report.at("operations_per_token").get<double>() / 1e9);
  if (const Json& machine = report.at("machine"); !machine.is_null()) {
    fmt::print("this machine, on {} thread(s) with {}: reads {}/s, and peaks at {:.0f} int8 GOP/s\n",
               machine.at("threads").get<int>(), machine.at("isa").get<std::string>(),
               FormatBytes(machine.at("read_bytes_per_second")),
               machine.at("int8_operations_per_second").get<double>() / 1e9);
  }
  std::vector<Row> rows = {
      {"test", "streams", "tokens/s", "+/-", "predicted", "limit", "set by", "reached", "workers busy"}};
  for (const Json& result : report.at("results")) rows.push_back(ResultRow(result));
  fmt::print("\n{}\n{}\n{}", FormatTable(rows, 1), TimelineTable(report.at("results")),
             WorkerTable(report.at("workers")));
}

// Sizes the cluster to be just large enough for the workloads, except where the user has set a size.
void SizeFor(std::span<const Workload> workloads, config::ClusterConfig& config) {
  int context = 0;
  int streams = 0;
  int64_t cache_tokens = config.context.value_or(0);
  for (const Workload& workload : workloads) {
    const int length = workload.PromptTokens() + workload.NewTokens();
    context = std::max(context, length);
    streams = std::max(streams, workload.streams);
    cache_tokens = std::max(cache_tokens, int64_t{RoundUp(length, kPageTokens)} * workload.streams);
  }
  if (!config.context) config.context = context;
  if (!config.max_sequences) config.max_sequences = streams;
  if (!config.cache_tokens) config.cache_tokens = static_cast<int>(cache_tokens);
}

class BenchCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.AddParsed("-p,--n-prompt", "N,...", prompt_tokens_, ListBetween(0, kMaxTokens),
                      "Prompt lengths to time; 0 for none (default: 512)");
    options.AddParsed("-n,--n-gen", "N,...", new_tokens_, ListBetween(0, kMaxTokens),
                      "Numbers of new tokens to time; 0 for none (default: 128)");
    options.AddParsed("-d,--n-depth", "N,...", depths_, ListBetween(0, kMaxTokens),
                      "Tokens that each stream holds beforehand (default: 0)");
    options.AddParsed("-s,--streams", "N,...", streams_, ListBetween(1, http::kMaxChoices),
                      "Streams that run at once (default: 1)");
    options.AddInteger("-r,--repetitions", repetitions_, 1, 1000, "Runs of each test (default: 5)");
    options.AddSwitch("--json", json_, "Print JSON");
    client_.Declare(options);
    cluster_.Declare(options);
  }

  Status Run() override {
    if (client_.given() && cluster_.given()) {
      return Invalid("--url names a running cluster, and the other flags describe a new one; give one or the other");
    }
    const std::vector<Workload> workloads = Workloads();
    if (workloads.empty()) return Invalid("-p and -n are both 0, which leaves nothing to time");
    ASSIGN_OR_RETURN(const Json report, cluster_.given() ? RunOnNewCluster(workloads)
                                                         : RunBenchmark(client_.endpoint(), workloads, repetitions_));
    if (json_) {
      fmt::print("{}\n", report.dump(2));
    } else {
      PrintReport(report);
    }
    return OkStatus();
  }

 private:
  std::vector<Workload> Workloads() const {
    std::vector<Workload> all;
    for (const int streams : streams_) {
      for (const int depth : depths_) {
        for (const int tokens : prompt_tokens_) all.push_back({Workload::Kind::kPrefill, tokens, depth, streams});
        for (const int tokens : new_tokens_) all.push_back({Workload::Kind::kDecode, tokens, depth, streams});
      }
    }
    std::erase_if(all, [](const Workload& workload) { return workload.tokens == 0; });
    return all;
  }

  StatusOr<Json> RunOnNewCluster(std::span<const Workload> workloads) const {
    ASSIGN_OR_RETURN(config::ClusterConfig config, cluster_.PrivateConfig());
    SizeFor(workloads, config);
    TurnOffShortcuts(config);
    ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(config, /*predict=*/true));
    StatusOr<Json> report = RunBenchmark({cluster->Url(), config.api_key}, workloads, repetitions_);
    RETURN_IF_ERROR(cluster->Health());
    return report;
  }

  std::vector<int> prompt_tokens_ = {512};
  std::vector<int> new_tokens_ = {128};
  std::vector<int> depths_ = {0};
  std::vector<int> streams_ = {1};
  int repetitions_ = 5;
  bool json_ = false;
  ClientFlags client_;
  ClusterFlags cluster_;
};

}  // namespace

std::unique_ptr<Command> NewBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace caravan::cli
