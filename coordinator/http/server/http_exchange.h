// One HTTP request and its response, as the routes see them.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace caravan::http {

struct HttpRequest {
  std::string method;                                       // HEAD arrives as GET
  std::string path;                                         // without the query
  std::map<std::string, std::string, std::less<>> headers;  // by lower-case name
  std::string body;

  // Empty for a header that was not sent.
  std::string_view Header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
};

// Sends the response to one request. Thread-safe, and no call blocks; after the client disconnects, output is dropped.
// The response is either one Respond, or StartEvents, any number of SendEvents and EndEvents.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual void Respond(HttpResponse response) = 0;

  // Sends the headers of a stream of server-sent events, and from then on posts `on_keep_alive` whenever nothing has
  // been sent for `keep_alive`. A client that falls too far behind is disconnected.
  virtual void StartEvents(std::chrono::milliseconds keep_alive, std::function<void()> on_keep_alive) = 0;
  virtual void SendEvents(std::string events) = 0;
  virtual void EndEvents() = 0;

  // Runs `task` after this exchange's earlier tasks, on a thread that neither does I/O nor handles request bodies.
  virtual void Post(std::function<void()> task) = 0;

  // Runs a slow `task` after all earlier slow ones of any exchange, on a thread that serves nothing else.
  virtual void PostLong(std::function<void()> task) = 0;

  // Posts `task` if the connection closes, or has closed, before the response is complete.
  virtual void OnDisconnect(std::function<void()> task) = 0;
};

// Thread-safe.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Returns a response to reject a request before its body is read. It runs on the I/O thread, so it must be quick.
  virtual std::optional<HttpResponse> CheckHeaders(const HttpRequest& head) const = 0;

  // Answers a request that passed CheckHeaders, now or later. It may take long without delaying other responses.
  virtual void Handle(const HttpRequest& request, const std::shared_ptr<HttpExchange>& exchange) const = 0;

  // The response for a failure that the server itself found. `head` has as much as could be read.
  virtual HttpResponse ErrorResponse(const HttpRequest& head, int status, std::string_view message) const = 0;
};

}  // namespace caravan::http
