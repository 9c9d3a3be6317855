#include "coordinator/monitor/monitor.h"

#include <nlohmann/json.hpp>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <iterator>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "coordinator/monitor/cluster_metrics.h"

namespace caravan {
namespace {

using TimePoint = std::chrono::steady_clock::time_point;

double Seconds(TimePoint from, TimePoint to) { return std::chrono::duration<double>(to - from).count(); }

// Tokens, and the time that they took.
struct Pace {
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
class Monitor::Tally {
 public:
  explicit Tally(Clock clock) : clock_(std::move(clock)) {}

  TimePoint Now() const { return clock_(); }

  // Prompts that are read at the same time share that time, so it counts once.
  void CountRead(int64_t tokens, TimePoint since, TimePoint now) {
    const std::lock_guard lock(mutex_);
    const TimePoint counted = std::exchange(read_until_, std::max(read_until_, now));
    prefill_.Add(tokens, Seconds(std::max(since, counted), read_until_));
  }

  void CountFirstToken(double seconds) { first_token_.Observe(seconds); }

  // Tokens that arrive together share the wait for them.
  void CountTokens(int64_t tokens, double seconds) {
    for (int64_t i = 0; i < tokens; ++i) inter_token_.Observe(seconds / static_cast<double>(tokens));
  }

  void CountRequest(const std::string& route, std::string_view outcome, double seconds) {
    requests_.Add({{"route", route}, {"outcome", std::string(outcome)}}).Increment();
    duration_.Observe(seconds);
  }

  Pace Prefill() const {
    const std::lock_guard lock(mutex_);
    return prefill_;
  }

  Pace Decode() const {
    const prometheus::ClientMetric::Histogram gaps = inter_token_.Collect().histogram;
    return {static_cast<int64_t>(gaps.sample_count), gaps.sample_sum};
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  using Bounds = prometheus::Histogram::BucketBoundaries;

  // From a GPU's short prompt to a CPU's full context.
  static Bounds WaitBounds() { return {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 150, 300, 900, 3600}; }
  static Bounds GapBounds() {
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
  prometheus::Histogram& first_token_ = AddHistogram(
      "caravan_first_token_seconds", "From a request's arrival to its first token, the queue included.", WaitBounds());
  prometheus::Histogram& inter_token_ =
      AddHistogram("caravan_inter_token_seconds", "From one token of a sequence to its next.", GapBounds());
  prometheus::Histogram& duration_ =
      AddHistogram("caravan_request_seconds", "From a request's arrival to its end.", WaitBounds());

  mutable std::mutex mutex_;  // for the next two
  Pace prefill_;
  TimePoint read_until_;
};

namespace {

class TimedRequest final : public RequestRecord {
 public:
  TimedRequest(std::shared_ptr<Monitor::Tally> tally, std::string_view route)
      : tally_(std::move(tally)), route_(route), arrived_(tally_->Now()) {}

  ~TimedRequest() override { End("cancelled"); }

  void AddSequence(int64_t prompt_tokens) override {
    sequences_.push_back({.prompt_tokens = prompt_tokens, .heard = tally_->Now()});
    prompt_tokens_ += prompt_tokens;
  }

  void Observe(size_t index, const Update& update) override {
    if (ended_ || !update.status.ok()) return;
    Sequence& sequence = sequences_.at(index);
    const TimePoint now = tally_->Now();
    if (update.cached_tokens) {
      sequence.read = *update.cached_tokens;
      cached_tokens_ += *update.cached_tokens;
    }
    const int64_t tokens = std::ssize(update.tokens);
    const int64_t read = tokens > 0 || update.finish ? sequence.prompt_tokens : update.prompt_done.value_or(0);
    if (read > sequence.read) {
      tally_->CountRead(read - sequence.read, sequence.heard, now);
      sequence.read = read;
      sequence.heard = now;
    }
    if (tokens == 0) return;

    if (!first_token_) {
      first_token_ = Seconds(arrived_, now);
      tally_->CountFirstToken(*first_token_);
    }
    const double gap = Seconds(std::exchange(sequence.heard, now), now);
    if (std::exchange(sequence.decoding, true)) {
      tally_->CountTokens(tokens, gap);
      decode_.Add(tokens, gap);
    }
    new_tokens_ += tokens;
  }

  void Finish(FinishReason reason) override { End(reason == FinishReason::kLength ? "length" : "stop"); }

  void Fail(const Status& status) override { End(OutcomeOf(status)); }

 private:
  struct Sequence {
    int64_t prompt_tokens = 0;
    int64_t read = 0;  // of the prompt
    bool decoding = false;
    TimePoint heard;  // when it last advanced
  };

  void End(std::string_view outcome) {
    if (std::exchange(ended_, true)) return;
    const double seconds = Seconds(arrived_, tally_->Now());
    tally_->CountRequest(route_, outcome, seconds);
    std::string line = fmt::format("route={} outcome={} seconds={:.3f} prompt_tokens={} cached_tokens={} new_tokens={}",
                                   route_, outcome, seconds, prompt_tokens_, cached_tokens_, new_tokens_);
    if (first_token_) line += fmt::format(" first_token_seconds={:.3f}", *first_token_);
    if (decode_.seconds > 0) {
      line += fmt::format(" tokens_per_second={:.1f}", static_cast<double>(decode_.tokens) / decode_.seconds);
    }
    Log(LogLevel::kInfo, "request {}", line);
  }

  const std::shared_ptr<Monitor::Tally> tally_;
  const std::string route_;
  const TimePoint arrived_;
  std::vector<Sequence> sequences_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t new_tokens_ = 0;
  std::optional<double> first_token_;  // in seconds
  Pace decode_;
  bool ended_ = false;
};

}  // namespace

Monitor::Monitor(Clock clock) : tally_(std::make_shared<Tally>(std::move(clock))) {}

std::unique_ptr<RequestRecord> Monitor::Record(std::string_view route) const {
  return std::make_unique<TimedRequest>(tally_, route);
}

std::string Monitor::Metrics(const ClusterStatus& cluster) const {
  std::vector<prometheus::MetricFamily> families = tally_->Collect();
  std::ranges::move(ClusterMetrics(cluster), std::back_inserter(families));
  return prometheus::TextSerializer().Serialize(families);
}

nlohmann::ordered_json Monitor::Describe(const ClusterStatus& cluster) const {
  nlohmann::ordered_json json = StatusJson(cluster);
  for (const auto& [name, pace] : {std::pair("prefill", tally_->Prefill()), std::pair("decode", tally_->Decode())}) {
    json["measured"][name] = {{"tokens", pace.tokens}, {"seconds", pace.seconds}};
  }
  return json;
}

}  // namespace caravan
