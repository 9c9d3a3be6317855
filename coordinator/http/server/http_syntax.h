// HTTP/1.1 as bytes, without any I/O.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/http/api_limits.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan {

// What a request's head asks of the connection.
struct Framing {
  bool head_only = false;
  bool chunked = true;  // the client understands chunks
  bool reusable = false;
  bool expects_continue = false;
};

// Reads the requests of one connection, one after another.
class RequestReader {
 public:
  struct Progress {
    enum class Kind { kNone, kHead, kBody, kRefused };

    Kind kind = Kind::kNone;  // kNone until more bytes are added
    int status = 0;           // these two are for kRefused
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

// The status line and headers. `length_header` is a whole line, or empty.
std::string ResponseHead(const HttpResponse& response, std::string_view length_header, bool reusable);

}  // namespace caravan
