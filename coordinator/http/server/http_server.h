// An HTTP/1.1 server that knows nothing of the routes.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/status.h"
#include "coordinator/http/api_limits.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

class HttpServer {
 public:
  // Port 0 is any free one.
  static StatusOr<std::unique_ptr<HttpServer>> Bind(const std::string& host, int port);

  virtual ~HttpServer() = default;

  // Takes the paths of PEM files. Call it before Serve.
  virtual Status UseTls(const std::string& certificate, const std::string& key) = 0;

  virtual int port() const = 0;

  // The URL at which a client on this machine reaches the server.
  virtual std::string url() const = 0;

  // Starts its threads and returns. Call it once.
  virtual void Serve(std::unique_ptr<const HttpHandler> handler, const HttpLimits& limits) = 0;

  // Waits up to `timeout` until every POST that passed CheckHeaders has been answered in full. False on timeout.
  virtual bool WaitUntilIdle(std::chrono::milliseconds timeout) = 0;

  // Closes every connection, runs the tasks that this posts, and joins the threads. An exchange must not be used
  // afterwards. The destructor calls it.
  virtual void Stop() = 0;
};

// Whether `host` is an IPv4 or IPv6 address, as opposed to a name.
bool IsIpAddress(const std::string& host);

}  // namespace caravan::http
