// The HTTP API of a cluster.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/engine.h"
#include "coordinator/http/api_limits.h"
#include "coordinator/text/text_model.h"

namespace caravan::http {

class HttpServer;
class Routes;

// The paths of two PEM files: the server's certificate chain and its private key. Both are empty for plain HTTP.
struct TlsFiles {
  std::string certificate;
  std::string key;
};

struct ApiOptions {
  // When it is not empty, every route but /, /health and the admin routes needs it.
  std::string api_key;

  // Host names by which a server without a key may be reached, besides localhost and addresses.
  std::vector<std::string> allowed_hosts;

  // The text of the AdminSecret, which /shutdown, /scale and /drain need. When it is empty, nobody may use them.
  std::string admin_token;

  // Called for each authorized shutdown request, on a thread of the server. It must not block or destroy the server.
  std::function<void()> on_shutdown;

  // These return once the new plan is serving, or with an error that is shown to the user. They are called only after
  // Attach, one at a time, on a thread that does nothing else, and may take any time. Stop waits for the call in
  // progress, so make that call return first.
  std::function<Status(const std::string& node, int workers)> on_scale;
  std::function<Status(const std::string& node)> on_drain;

  // Stands in for Engine::Describe until an engine is attached. Called on the threads of the server.
  std::function<coordinator::ClusterStatus()> describe_start = [] { return coordinator::ClusterStatus(); };

  // How long a stream may be silent before it gets a keep-alive.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(5);

  HttpLimits limits;
};

class ApiServer {
 public:
  // Binds the port at once, so that a port in use is reported before any long wait. Port 0 is any free one. Clients
  // that connect before Serve wait for it.
  static StatusOr<std::unique_ptr<ApiServer>> Bind(const std::string& host, int port);

  ApiServer(const ApiServer&) = delete;
  ApiServer& operator=(const ApiServer&) = delete;
  ~ApiServer();

  // Serves only HTTPS. Call it before Serve. Fails, naming the file, unless the key matches the certificate.
  Status UseTls(const TlsFiles& files);

  int port() const;

  // Where a client on this machine finds the API, such as "http://127.0.0.1:8080".
  std::string url() const;

  // Answers on threads of its own, and returns at once. Call it once, before anything that takes long: /,
  // /health, /status, /metrics and /shutdown work from now on, and the other routes answer 503 until Attach.
  void Serve(ApiOptions options);

  // Call it once, after Serve. `engine` may still be loading, and both must last until Stop.
  void Attach(coordinator::Engine& engine, const text::TextModel& text);

  // From now on new generations and changes of plan get 503, and /health and /status say `stopping`. Thread-safe.
  void StopAdmitting();

  // Whether, within `timeout`, every request that was admitted has ended and its reply has been sent. Call it after
  // StopAdmitting, any number of times, and keep the engine running meanwhile.
  bool WaitUntilIdle(std::chrono::milliseconds timeout);

  // Cancels the requests that are running, closes every connection and joins the threads. The destructor calls it.
  void Stop();

 private:
  explicit ApiServer(std::unique_ptr<HttpServer> http);

  std::unique_ptr<HttpServer> http_;
  Routes* routes_ = nullptr;  // owned by `http_`
};

}  // namespace caravan::http
