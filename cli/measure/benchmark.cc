#include "cli/measure/benchmark.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/system/interrupt.h"
#include "base/system/machine.h"
#include "cli/client/api_client.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/probe.h"
#include "proto/messages.h"

namespace caravan::cli {
namespace {

using Json = ApiClient::Json;
using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

double SumOverWorkers(const Json& status, const char* key) {
  double sum = 0;
  for (const Json& worker : status.at("workers")) sum += worker.at(key).get<double>();
  return sum;
}

bool HasGpu(const Json& status) {
  return std::ranges::any_of(status.at("workers"),
                             [](const Json& worker) { return worker.contains("gpu") && !worker.at("gpu").is_null(); });
}

// Returns the GPUs' counters, averaged over the runs of a test, or null if there are no GPUs.
Json GpuUse(const Json& before, const Json& after, int repetitions) {
  if (!HasGpu(after)) return nullptr;
  const auto sum = [](const Json& status, const char* key) {
    int64_t total = 0;
    for (const Json& worker : status.at("workers")) total += worker.at("device_use").at(key).get<int64_t>();
    return total;
  };
  int64_t peak = 0;
  for (const Json& worker : after.at("workers"))
    peak = std::max(peak, worker.at("device_use").at("peak_gpu_bytes").get<int64_t>());
  Json use = {{"peak_bytes", peak}};
  for (const char* key : {"syncs", "loops", "loop_tokens", "loop_syncs"})
    use[key] = static_cast<double>(sum(after, key) - sum(before, key)) / repetitions;
  return use;
}

// One run of a test.
struct Sample {
  double tokens_per_second = 0;
  double first_token_seconds = 0;  // the slowest stream's
  std::optional<std::array<double, 3>> rates;
};

// Averages RatesOverTime over the runs. Returns null unless every run has them.
Json MeanRatesOverTime(std::span<const Sample> samples) {
  if (!std::ranges::all_of(samples, [](const Sample& sample) { return sample.rates.has_value(); })) return nullptr;
  Json rates;
  for (size_t part = 0; const char* name : {"start", "middle", "end"}) {
    double sum = 0;
    for (const Sample& sample : samples) sum += sample.rates.value_or(std::array<double, 3>{})[part];
    rates[name] = sum / static_cast<double>(samples.size());
    ++part;
  }
  return rates;
}

TokenCost CostOf(const Json& status) {
  const Json& cost = status.at("token_cost");
  return {.read_bytes = cost.at("read_bytes"),
          .expert_read_bytes = cost.at("expert_read_bytes"),
          .expert_bytes = cost.at("expert_bytes"),
          .operations = 2 * cost.at("multiply_adds").get<double>(),
          .head_operations = 2 * cost.at("head_multiply_adds").get<double>(),
          .cache_bytes = SumOverWorkers(status, "cache_bytes") / status.at("cache_tokens").get<double>(),
          .prompt_attention_operations = 2 * cost.at("prompt_attention_multiply_adds").get<double>(),
          .decode_attention_operations = 2 * cost.at("decode_attention_multiply_adds").get<double>()};
}

Status CheckFits(const Workload& workload, const Json& status) {
  const int length = workload.PromptTokens() + workload.NewTokens();
  const auto check = [&](const char* key, int64_t needed) {
    const auto given = status.at(key).get<int64_t>();
    if (needed <= given) return OkStatus();
    return Invalid("{} in {} stream(s) needs {} of {}, and the cluster has {}; raise that, or ask for less",
                   workload.Name(), workload.streams, key, needed, given);
  };
  RETURN_IF_ERROR(check("context", length));
  RETURN_IF_ERROR(check("max_sequences", workload.streams));
  return check("cache_tokens", int64_t{length} * workload.streams);
}

// Returns the plan's predicted speed, or null if it has none for exactly this workload.
Json PredictedFor(const Workload& workload, const Json& prediction) {
  if (prediction.is_null() || workload.depth > 0) return nullptr;
  if (workload.kind == Workload::Kind::kPrefill) {
    const bool same = workload.streams == 1 && prediction.at("prompt_tokens") == workload.tokens;
    return same ? prediction.at("prefill") : Json();
  }
  if (workload.streams == 1) return prediction.at("decode");
  return prediction.at("streams") == workload.streams ? prediction.at("streams_decode") : Json();
}

class Runner {
 public:
  Runner(ApiClient& client, int vocabulary) : client_(client), token_(0, vocabulary - 1) {}

  // Runs one request, and returns the arrival times of each stream's tokens, in seconds since it was sent.
  StatusOr<std::vector<Arrivals>> Run(int streams, int prompt_tokens, int new_tokens) {
    std::vector<std::vector<int>> prompts(streams, std::vector<int>(prompt_tokens));
    for (std::vector<int>& prompt : prompts) std::ranges::generate(prompt, [this] { return token_(random_); });
    // Sample at temperature 1, because greedy streams soon repeat themselves and then keep using the same experts.
    const Json request = {{"prompt", prompts},     {"max_tokens", new_tokens}, {"temperature", 1},
                          {"ignore_eos", true},    {"stream", true},           {"return_token_ids", true},
                          {"cache_prompt", false}, {"speculation", false}};
    std::vector<Arrivals> arrivals(streams);
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(client_.Stream("/v1/completions", request, interrupt_, [&](const Json& chunk) {
      for (const Json& choice : chunk.at("choices")) {
        Arrivals& stream = arrivals[choice.at("index").get<size_t>() % arrivals.size()];
        stream.insert(stream.end(), choice.at("token_ids").size(), SecondsSince(start));
      }
    }));
    if (std::ranges::all_of(arrivals, [&](const Arrivals& stream) { return std::ssize(stream) == new_tokens; })) {
      return arrivals;
    }
    return Error(StatusCode::kInternal, "a stream did not have the {} tokens that were asked for", new_tokens);
  }

  StatusOr<Json> Measure(const Workload& workload, int repetitions) {
    ASSIGN_OR_RETURN(const Json before, FreshStatus());
    const Clock::time_point start = Clock::now();
    std::vector<Sample> runs(repetitions);
    std::vector<double> samples;
    double first_token_seconds = 0;
    for (Sample& run : runs) {
      ASSIGN_OR_RETURN(run, workload.kind == Workload::Kind::kPrefill ? Prefill(workload) : Decode(workload));
      samples.push_back(run.tokens_per_second);
      first_token_seconds += run.first_token_seconds / repetitions;
    }
    const double seconds = SecondsSince(start);
    ASSIGN_OR_RETURN(const Json after, FreshStatus());

    std::vector<double> busy;
    for (size_t i = 0; i < after.at("workers").size(); ++i) {
      const auto spent = [i](const Json& status) {
        return status.at("workers").at(i).at("busy_seconds").get<double>();
      };
      busy.push_back((spent(after) - spent(before)) / seconds);
    }
    const double mean = std::reduce(samples.begin(), samples.end()) / repetitions;
    double squares = 0;
    for (const double sample : samples) squares += (sample - mean) * (sample - mean);
    Json result = {{"test", workload.Name()},
                   {"kind", workload.kind == Workload::Kind::kPrefill ? "prefill" : "decode"},
                   {"tokens", workload.tokens},
                   {"depth", workload.depth},
                   {"streams", workload.streams},
                   {"tokens_per_second", mean},
                   {"deviation", std::sqrt(squares / std::max(repetitions - 1, 1))},
                   {"samples", samples},
                   {"first_token_seconds", first_token_seconds},
                   {"course", MeanRatesOverTime(runs)},
                   {"gpu", GpuUse(before, after, repetitions)},
                   {"busy", busy},
                   {"predicted", PredictedFor(workload, after.at("prediction"))},
                   {"limit", nullptr}};
    return StatusOr<Json>(absl::in_place, std::move(result));
  }

 private:
  // GPU counters arrive in heartbeats, so with a GPU this waits for a few before reading the status.
  StatusOr<Json> FreshStatus() {
    StatusOr<Json> status = client_.Get("/status");
    if (!status.ok() || !HasGpu(*status)) return status;
    std::this_thread::sleep_for(3 * proto::kHeartbeatPeriod);
    return client_.Get("/status");
  }

  StatusOr<double> PrefillSeconds(int streams, int prompt_tokens) {
    if (prompt_tokens == 0) return 0.0;
    ASSIGN_OR_RETURN(const std::vector<Arrivals> arrivals, Run(streams, prompt_tokens, 1));
    return std::ranges::max(arrivals).front();
  }

  StatusOr<Sample> Prefill(const Workload& workload) {
    ASSIGN_OR_RETURN(const double whole, PrefillSeconds(workload.streams, workload.PromptTokens()));
    ASSIGN_OR_RETURN(const double depth, PrefillSeconds(workload.streams, workload.depth));
    if (whole <= depth)
      return Invalid("{} is too short to tell from the time for its depth; raise -p", workload.Name());
    return Sample{static_cast<double>(workload.streams) * workload.tokens / (whole - depth), whole};
  }

  StatusOr<Sample> Decode(const Workload& workload) {
    ASSIGN_OR_RETURN(const auto arrivals, Run(workload.streams, workload.PromptTokens(), workload.NewTokens()));
    if (const std::optional<double> rate = DecodeRate(arrivals))
      return Sample{*rate, std::ranges::max(arrivals).front(), RatesOverTime(arrivals)};
    return Invalid("{}: one of {} streams ended before all were decoding; raise -n", workload.Name(), workload.streams);
  }

  ApiClient& client_;
  Interrupt interrupt_;
  std::mt19937 random_{std::random_device()()};
  std::uniform_int_distribution<int> token_;
};

MachineLimits MeasureMachine(const Json& status) {
  const int threads =
      std::min(static_cast<int>(SumOverWorkers(status, "threads")), static_cast<int>(AllowedCpus().size()));
  Log(LogLevel::kInfo, "measuring this machine's limits on {} thread(s)", threads);
  return {threads, kernels::MeasureReadRate(threads), kernels::MeasureInt8Peak(threads)};
}

}  // namespace

StatusOr<Json> RunBenchmark(const Endpoint& endpoint, std::span<const Workload> workloads, int repetitions) {
  ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create(endpoint));
  ASSIGN_OR_RETURN(const Json status, client.Get("/status"));
  if (status.at("state") != "ready" || status.at("running") != 0) {
    return Error(StatusCode::kFailedPrecondition,
                 "the cluster is {} with {} request(s); wait until it is ready and idle",
                 status.at("state").get<std::string>(), status.at("running").get<int>());
  }
  for (const Workload& workload : workloads) RETURN_IF_ERROR(CheckFits(workload, status));

  const TokenCost cost = CostOf(status);
  Json report = {{"version", 1},
                 {"model", status.at("model")},
                 {"read_bytes_per_token", cost.read_bytes},
                 {"operations_per_token", cost.operations},
                 {"machine", nullptr},
                 {"results", Json::array()}};
  std::optional<MachineLimits> machine;
  if (client.IsLocal() && !HasGpu(status)) {
    ASSIGN_OR_RETURN(const kernels::cpu::Isa isa, kernels::cpu::ChooseIsa());
    machine = MeasureMachine(status);
    report["machine"] = {{"threads", machine->threads},
                         {"isa", isa.name},
                         {"read_bytes_per_second", machine->read_bytes_per_second},
                         {"int8_operations_per_second", machine->operations_per_second}};
  }

  Runner runner(client, status.at("vocabulary"));
  for (const Workload& workload : workloads) {
    Log(LogLevel::kInfo, "{} in {} stream(s)", workload.Name(), workload.streams);
    // An untimed run first touches the memory that a step of this size needs.
    const int warm_up = std::min(workload.PromptTokens(), status.at("chunk_tokens").get<int>());
    RETURN_IF_ERROR(runner.Run(workload.streams, warm_up, std::min(workload.NewTokens(), 2)).status());
    ASSIGN_OR_RETURN(Json result, runner.Measure(workload, repetitions));
    if (machine) {
      const SpeedLimit limit = LimitOf(workload, cost, *machine);
      result["limit"] = {{"tokens_per_second", limit.tokens_per_second},
                         {"bound", limit.memory_bound ? "memory" : "compute"},
                         {"memory", limit.memory},
                         {"compute", limit.compute},
                         {"share", result["tokens_per_second"].get<double>() / limit.tokens_per_second}};
    }
    report["results"].push_back(std::move(result));
  }
  ASSIGN_OR_RETURN(const Json last, client.Get("/status"));
  report["workers"] = last.at("workers");
  return StatusOr<Json>(absl::in_place, std::move(report));
}

}  // namespace caravan::cli
