// HTTP GET of a file or a range of it. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan::model {

struct Resource {
  std::string url;
  std::string token;              // sent to the host and port of `url`, and never to a redirect's other host
  bool offline = false;           // every request fails, without touching the network
  bool responded_before = false;  // the server has responded before, so an outage is retried for longer
};

struct Version {
  int64_t size = -1;  // the size of the whole file; -1 if the server does not say
  std::string tag;    // its ETag or Last-Modified, if any

  bool operator==(const Version&) const = default;
};

struct Response {
  Version version;
  bool ranged = true;  // false if the server ignored Range; the bytes before the range are then skipped
};

// Receives the body in order, and an empty piece about every second while nothing arrives. Its failure ends the
// transfer.
using BodySink = std::function<Status(const Response& response, std::string_view piece)>;

// Delivers `bytes` bytes from `offset`, or the rest of the file. Follows redirects, but never from https to http.
// Resumes a broken transfer where it stopped, and honours a server's request to wait. Each attempt starts again from
// `resource`, because the URLs that a hub redirects to expire.
//
// Errors do not name the resource. They are kNotFound for 404, kPermissionDenied for 401 and 403, and kUnavailable for
// a server that cannot be reached.
Status Transfer(const Resource& resource, int64_t offset, std::optional<int64_t> bytes, const BodySink& sink);

// Percent-encodes one path segment of a URL.
std::string EscapeSegment(std::string_view text);
std::string Unescape(std::string_view text);

}  // namespace caravan::model
