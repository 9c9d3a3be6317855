// Authentication, and protection from web pages of other sites.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/status.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

// Whether the request has `secret` as its bearer token or in x-api-key. An empty secret never matches.
bool HasSecret(const HttpRequest& request, std::string_view secret);

// A server without an API key trusts whatever can reach it, and a web page can reach it through the user's browser.
// This refuses cross-origin requests, and any Host name that a stranger could point at this machine (DNS rebinding).
Status CheckHostAndOrigin(const HttpRequest& request, std::span<const std::string> allowed_hosts);

}  // namespace caravan::http
