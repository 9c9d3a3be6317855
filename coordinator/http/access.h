// Who may send a request.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/status.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan {

// Whether the request carries `secret`, as a bearer token or in x-api-key. An empty secret is never carried.
bool Carries(const HttpRequest& request, std::string_view secret);

// For a server without a key, which trusts whatever can reach it. A web page can reach it through the user's browser,
// so this refuses a page of another origin, and a host name that its owner could have pointed at this machine.
Status CheckNotFromForeignPage(const HttpRequest& request, std::span<const std::string> allowed_hosts);

}  // namespace caravan
