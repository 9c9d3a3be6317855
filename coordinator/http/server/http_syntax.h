// Parses HTTP/1.1 requests and serializes response headers, without any I/O.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/http/api_limits.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

// How a request's method, version and headers require its response to be sent.
struct Framing {
  bool head_only = false;  // a HEAD request, whose response has no body
  bool chunked = true;     // the client understands chunked transfer encoding
  bool reusable = false;   // the connection stays open for another request
  bool expects_continue = false;
};

// Reads the requests of one connection, one after another.
class RequestReader {
 public:
  struct Progress {
    enum class Kind { kNone, kHead, kBody, kRefused };

    Kind kind = Kind::kNone;  // kNone until more bytes are added
    int status = 0;           // `status` and `problem` are set with kRefused
    std::string problem;
  };

  explicit RequestReader(const HttpLimits& limits);
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  ~RequestReader();

  void Add(std::string_view bytes);
  size_t unparsed_bytes() const;
  void DropUnparsed();

  // Forgets the request so far. The next begins with the first unparsed byte.
  void Restart();

  // Parses the head, or some of the body.
  Progress Advance();

  // Fills in all of `request` but its body, as far as the head has been parsed.
  Framing TakeHead(HttpRequest& request) const;

  size_t body_bytes() const;
  bool done() const;
  std::string TakeBody();

 private:
  struct State;

  HttpLimits limits_;
  std::unique_ptr<State> state_;
};

// The status line and headers, of a response with a body and of a stream of server-sent events.
std::string ResponseHead(const HttpResponse& response, const Framing& framing);
std::string EventStreamHead(const Framing& framing);

}  // namespace caravan::http
