// What the API's requests took: Prometheus metrics, recent speeds, and a log line for each request.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/engine.h"

namespace caravan {

inline constexpr std::string_view kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

// One request to generate, from its arrival. Calls never overlap. It is counted and logged once: by Finish or Fail,
// whichever comes first, or else as cancelled when it is destroyed. It may outlive its monitor.
class RequestRecord {
 public:
  virtual ~RequestRecord() = default;

  // For each sequence that the engine accepts. They are numbered from 0, in the order of these calls.
  virtual void AddSequence(int64_t prompt_tokens) = 0;

  // For each update that the engine sends.
  virtual void Observe(size_t sequence, const Update& update) = 0;

  // kLength if any of its sequences ended so.
  virtual void Finish(FinishReason reason) = 0;

  // Logs only the status's code, since its message may quote the request. kCancelled is a client that left.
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
  std::string Metrics(const ClusterStatus& cluster) const;

  // The body of GET /status: StatusJson, with `measured`.
  nlohmann::ordered_json Describe(const ClusterStatus& cluster) const;

  class Tally;

 private:
  std::shared_ptr<Tally> tally_;
};

}  // namespace caravan
