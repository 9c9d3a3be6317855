// HTTP GET of a file or a range of it. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

struct Resource {
  std::string url;
  std::string token;     // sent to the host and port of `url`, and to no other that it redirects to
  bool offline = false;  // every request fails, without touching the network
  bool midway = false;   // the server has just sent something else, so an outage is waited out
};

struct Version {
  int64_t size = -1;  // of the whole file; -1 if the server does not say
  std::string tag;    // its ETag or Last-Modified, if any

  bool operator==(const Version&) const = default;
};

struct Response {
  Version version;
  bool ranged = true;  // otherwise the server sends the file from its start, and what comes before the range is skipped
};

// Hears the body in order, with an empty piece about every second while nothing arrives. Its failure ends the transfer.
using BodySink = std::function<Status(const Response& response, std::string_view piece)>;

// Delivers `bytes` bytes from `offset`, or all the rest. Follows redirects, but never from https to http. Takes up a
// broken transfer where it stopped, and waits as long as a server asks. Each attempt starts from `resource`, since the
// addresses that a hub redirects to expire. Errors do not name the resource: kNotFound for 404, kPermissionDenied for
// 401 and 403, and kUnavailable for a server that cannot be reached.
Status Transfer(const Resource& resource, int64_t offset, std::optional<int64_t> bytes, const BodySink& sink);

// For a path segment of a URL.
std::string EscapeSegment(std::string_view text);
std::string Unescape(std::string_view text);

}  // namespace caravan
