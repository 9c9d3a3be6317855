#include "coordinator/monitor/monitor.h"

#include <nlohmann/json.hpp>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/mutex.h"
#include "coordinator/monitor/cluster_metrics.h"

namespace caravan::monitor {
namespace {

using TimePoint = std::chrono::steady_clock::time_point;

double Seconds(TimePoint from, TimePoint to) { return std::chrono::duration<double>(to - from).count(); }

// Tokens, and the time that they took.
struct Throughput {
  int64_t tokens = 0;
  double seconds = 0;

  void Add(int64_t more_tokens, double more_seconds) {
    tokens += more_tokens;
    seconds += more_seconds;
  }
};

std::string_view OutcomeOf(const Status& failure) {
  switch (failure.code()) {
    case StatusCode::kCancelled:
      return "cancelled";
    case StatusCode::kInvalidArgument:
      return "invalid";
    case StatusCode::kResourceExhausted:
      return "overloaded";
    case StatusCode::kUnavailable:
      return "unavailable";
    default:
      return "failed";
  }
}

}  // namespace

// The sums over all requests. Thread-safe.
class Monitor::Totals {
 public:
  explicit Totals(Clock clock) : clock_(std::move(clock)) {}

  TimePoint Now() const { return clock_(); }

  // Time during which several prompts were in prefill counts only once.
  void CountPrefill(int64_t tokens, TimePoint since, TimePoint now) {
    const MutexLock lock(mutex_);
    const TimePoint counted = std::exchange(prefill_until_, std::max(prefill_until_, now));
    prefill_.Add(tokens, Seconds(std::max(since, counted), prefill_until_));
  }

  void CountFirstToken(double seconds) { first_token_.Observe(seconds); }

  // Tokens that arrive together, as accepted drafts do, divide the time since the previous token equally.
  void CountTokens(int64_t tokens, double seconds) {
    for (int64_t i = 0; i < tokens; ++i) inter_token_.Observe(seconds / static_cast<double>(tokens));
  }

  void CountRequest(const std::string& route, std::string_view outcome, double seconds) {
    requests_.Add({{"route", route}, {"outcome", std::string(outcome)}}).Increment();
    duration_.Observe(seconds);
  }

  Throughput Prefill() const {
    const MutexLock lock(mutex_);
    return prefill_;
  }

  Throughput Decode() const {
    const prometheus::ClientMetric::Histogram gaps = inter_token_.Collect().histogram;
    return {static_cast<int64_t>(gaps.sample_count), gaps.sample_sum};
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  using Bounds = prometheus::Histogram::BucketBoundaries;

  // These buckets span from a short prompt on a GPU to a full context on a CPU.
  static Bounds LatencyBuckets() {
    return {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 150, 300, 900, 3600};
  }
  static Bounds InterTokenBuckets() {
    return {0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 15};
  }

  prometheus::Histogram& AddHistogram(const std::string& name, const std::string& help, const Bounds& bounds) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_).Add({}, bounds);
  }

  const Clock clock_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_ = prometheus::BuildCounter()
                                                           .Name("caravan_requests_total")
                                                           .Help("Requests to generate that have ended.")
                                                           .Register(registry_);
  prometheus::Histogram& first_token_ =
      AddHistogram("caravan_first_token_seconds", "From a request's arrival to its first token, the queue included.",
                   LatencyBuckets());
  prometheus::Histogram& inter_token_ =
      AddHistogram("caravan_inter_token_seconds", "From one token of a sequence to its next.", InterTokenBuckets());
  prometheus::Histogram& duration_ =
      AddHistogram("caravan_request_seconds", "From a request's arrival to its end.", LatencyBuckets());

  mutable Mutex mutex_;
  Throughput prefill_ ABSL_GUARDED_BY(mutex_);
  TimePoint prefill_until_ ABSL_GUARDED_BY(mutex_);  // the end of the time that `prefill_` has counted
};

namespace {

class TimedRequest final : public RequestRecord {
 public:
  TimedRequest(std::shared_ptr<Monitor::Totals> totals, std::string_view route)
      : totals_(std::move(totals)), route_(route), arrived_(totals_->Now()) {}

  ~TimedRequest() override { End("cancelled"); }

  void AddSequence(int64_t prompt_tokens) override {
    sequences_.push_back({.prompt_tokens = prompt_tokens, .last_progress = totals_->Now()});
    prompt_tokens_ += prompt_tokens;
  }

  void Observe(size_t index, const coordinator::Update& update) override {
    if (ended_ || !update.status.ok()) return;
    Sequence& sequence = sequences_.at(index);
    const TimePoint now = totals_->Now();
    if (update.cached_tokens) {
      sequence.prefilled = *update.cached_tokens;
      cached_tokens_ += *update.cached_tokens;
    }
    const int64_t tokens = std::ssize(update.tokens);
    const int64_t prefilled = tokens > 0 || update.finish ? sequence.prompt_tokens : update.prompt_done.value_or(0);
    if (prefilled > sequence.prefilled) {
      totals_->CountPrefill(prefilled - sequence.prefilled, sequence.last_progress, now);
      sequence.prefilled = prefilled;
      sequence.last_progress = now;
    }
    if (tokens == 0) return;

    if (!first_token_) {
      first_token_ = Seconds(arrived_, now);
      totals_->CountFirstToken(*first_token_);
    }
    const double gap = Seconds(std::exchange(sequence.last_progress, now), now);
    if (std::exchange(sequence.decoding, true)) {
      totals_->CountTokens(tokens, gap);
      decode_.Add(tokens, gap);
    }
    new_tokens_ += tokens;
  }

  void Finish(coordinator::FinishReason reason) override {
    End(reason == coordinator::FinishReason::kLength ? "length" : "stop");
  }

  void Fail(const Status& status) override { End(OutcomeOf(status)); }

 private:
  struct Sequence {
    int64_t prompt_tokens = 0;
    int64_t prefilled = 0;  // tokens of the prompt
    bool decoding = false;
    TimePoint last_progress;
  };

  void End(std::string_view outcome) {
    if (std::exchange(ended_, true)) return;
    const double seconds = Seconds(arrived_, totals_->Now());
    totals_->CountRequest(route_, outcome, seconds);
    std::string line = fmt::format("route={} outcome={} seconds={:.3f} prompt_tokens={} cached_tokens={} new_tokens={}",
                                   route_, outcome, seconds, prompt_tokens_, cached_tokens_, new_tokens_);
    if (first_token_) line += fmt::format(" first_token_seconds={:.3f}", *first_token_);
    if (decode_.seconds > 0) {
      line += fmt::format(" tokens_per_second={:.1f}", static_cast<double>(decode_.tokens) / decode_.seconds);
    }
    Log(LogLevel::kInfo, "request {}", line);
  }

  const std::shared_ptr<Monitor::Totals> totals_;
  const std::string route_;
  const TimePoint arrived_;
  std::vector<Sequence> sequences_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t new_tokens_ = 0;
  std::optional<double> first_token_;  // in seconds
  Throughput decode_;
  bool ended_ = false;
};

}  // namespace

Monitor::Monitor(Clock clock) : totals_(std::make_shared<Totals>(std::move(clock))) {}

std::unique_ptr<RequestRecord> Monitor::Record(std::string_view route) const {
  return std::make_unique<TimedRequest>(totals_, route);
}

std::string Monitor::Metrics(const coordinator::ClusterStatus& cluster) const {
  std::vector<prometheus::MetricFamily> families = totals_->Collect();
  std::ranges::move(ClusterMetrics(cluster), std::back_inserter(families));
  return prometheus::TextSerializer().Serialize(families);
}

nlohmann::ordered_json Monitor::Describe(const coordinator::ClusterStatus& cluster) const {
  nlohmann::ordered_json json = coordinator::StatusJson(cluster);
  for (const auto& [name, throughput] :
       {std::pair("prefill", totals_->Prefill()), std::pair("decode", totals_->Decode())}) {
    json["measured"][name] = {{"tokens", throughput.tokens}, {"seconds", throughput.seconds}};
  }
  return json;
}

}  // namespace caravan::monitor
