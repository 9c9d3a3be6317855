// Measures the API's requests, for Prometheus metrics, the speeds in /status, and a log line for each request.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/engine.h"

namespace caravan::monitor {

inline constexpr std::string_view kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

// Tracks one generation request from its arrival. The request is counted and logged once: by Finish or Fail, whichever
// comes first, or else as cancelled when this is destroyed. Not thread-safe. It may outlive its monitor.
class RequestRecord {
 public:
  virtual ~RequestRecord() = default;

  // Call this for each sequence that the engine accepts. They are numbered from 0, in the order of these calls.
  virtual void AddSequence(int64_t prompt_tokens) = 0;

  // Call this for each update that the engine sends.
  virtual void Observe(size_t sequence, const coordinator::Update& update) = 0;

  // `reason` is kLength if any of the request's sequences reached a token limit.
  virtual void Finish(coordinator::FinishReason reason) = 0;

  // Logs only the status's code, since its message may quote the request. kCancelled means that the client left.
  virtual void Fail(const Status& status) = 0;
};

// Thread-safe.
class Monitor {
 public:
  using Clock = std::function<std::chrono::steady_clock::time_point()>;

  explicit Monitor(Clock clock = std::chrono::steady_clock::now);

  // Call it before the body is parsed. `route` becomes a label, so it is one of a fixed few, such as "/v1/messages".
  std::unique_ptr<RequestRecord> Record(std::string_view route) const;

  // The body of GET /metrics.
  std::string Metrics(const coordinator::ClusterStatus& cluster) const;

  // The body of GET /status: StatusJson, with `measured`.
  nlohmann::ordered_json Describe(const coordinator::ClusterStatus& cluster) const;

  class Totals;

 private:
  std::shared_ptr<Totals> totals_;
};

}  // namespace caravan::monitor
