// POST /scale and POST /drain, which answer once the new plan serves.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/status.h"
#include "coordinator/http/api_server.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan {

// Makes one change at a time, on a thread of its own, and sees it through even if its client leaves. Thread-safe.
class PlanChanges {
 public:
  // `options` must outlive this.
  explicit PlanChanges(const ApiOptions& options) : options_(options) {}

  // These return at once. They answer through `reply`, unless they fail.
  Status Scale(const HttpRequest& request, const std::shared_ptr<HttpExchange>& reply);
  Status Drain(const HttpRequest& request, const std::shared_ptr<HttpExchange>& reply);

  // Waits for the change in progress, and refuses any other.
  void Finish();

 private:
  Status Start(std::function<Status()> change, const std::shared_ptr<HttpExchange>& reply);

  const ApiOptions& options_;
  std::mutex mutex_;  // guards the rest
  bool changing_ = false;
  bool finished_ = false;
  std::jthread thread_;
};

}  // namespace caravan
