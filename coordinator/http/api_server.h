// The HTTP API of a cluster.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/http/api_limits.h"
#include "coordinator/text/text_model.h"

namespace caravan {

class HttpServer;
class Routes;

struct ApiOptions {
  // When it is not empty, every route but /, /health and /shutdown needs it.
  std::string api_key;

  // The secret from the cluster's credentials that POST /shutdown needs. When it is empty, nobody may shut down.
  std::string admin_token;

  // Called for each authorized shutdown request, on a thread of the server. It must not block or destroy the server.
  std::function<void()> on_shutdown;

  // Stands in for Engine::Describe until an engine is attached. Called on the threads of the server.
  std::function<ClusterStatus()> describe_start = [] { return ClusterStatus(); };

  // How long a stream may be silent before it gets a keep-alive.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(5);

  HttpLimits limits;
};

class ApiServer {
 public:
  // Takes the port at once, so that a taken one is reported before any long wait. Port 0 is any free one. Clients
  // that connect before Serve wait for it.
  static StatusOr<std::unique_ptr<ApiServer>> Bind(const std::string& host, int port);

  ApiServer(const ApiServer&) = delete;
  ApiServer& operator=(const ApiServer&) = delete;
  ~ApiServer();

  int port() const;

  // Where a client on this machine finds the API, such as "http://127.0.0.1:8080".
  std::string url() const;

  // Answers on threads of its own, and returns at once. Call it once, before anything that takes long: /,
  // /health, /status, /metrics and /shutdown work from now on, and the other routes answer 503 until Attach.
  void Serve(ApiOptions options);

  // Call it once, after Serve. `engine` may still be loading, and both must last until Stop.
  void Attach(Engine& engine, const TextModel& text);

  // Cancels the requests that are running, closes every connection and joins the threads. The destructor calls it.
  void Stop();

 private:
  explicit ApiServer(std::unique_ptr<HttpServer> http);

  std::unique_ptr<HttpServer> http_;
  Routes* routes_ = nullptr;  // which the server owns
};

}  // namespace caravan
