// The exchange that routes are given, which takes each call to the thread that it belongs on.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "coordinator/http/server/http_exchange.h"

namespace caravan {

struct ServerState;

// Writes a response, as HttpExchange describes it. For the I/O thread.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void Respond(HttpResponse response) = 0;
  virtual void StartEvents(std::chrono::milliseconds keep_alive, std::function<void()> on_silence) = 0;
  virtual void SendEvents(std::string events) = 0;
  virtual void EndEvents() = 0;
};

class PostedExchange : public HttpExchange {
 public:
  static std::shared_ptr<PostedExchange> Make(ServerState& server, std::weak_ptr<Responder> responder);

  // Says that the connection has closed before the response was complete.
  virtual void Abandon() = 0;
};

}  // namespace caravan
