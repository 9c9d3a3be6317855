// The HttpExchange that routes are given. It posts each call to the I/O thread or to a thread pool.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

struct ServerState;

// Writes a response, with the methods that HttpExchange describes. It is used only on the I/O thread.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void Respond(HttpResponse response) = 0;
  virtual void StartEvents(std::chrono::milliseconds keep_alive, std::function<void()> on_keep_alive) = 0;
  virtual void SendEvents(std::string events) = 0;
  virtual void EndEvents() = 0;
};

class PostedExchange : public HttpExchange {
 public:
  static std::shared_ptr<PostedExchange> Make(ServerState& server, std::weak_ptr<Responder> responder);

  // Says that the connection has closed before the response was complete.
  virtual void NotifyDisconnect() = 0;
};

}  // namespace caravan::http
