// POST /scale and POST /drain, which answer once the new plan serves.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "base/mutex.h"
#include "base/status.h"
#include "coordinator/http/api_server.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

// Makes one change at a time, on its own thread, and completes it even if the client disconnects. Thread-safe.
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
  Mutex mutex_;
  bool changing_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace caravan::http
