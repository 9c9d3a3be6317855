#include "coordinator/http/api.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "coordinator/http/anthropic/anthropic_api.h"
#include "coordinator/http/openai/openai_api.h"

namespace caravan::http {
namespace {

int HttpStatus(StatusCode code) {
  switch (code) {
    case StatusCode::kInvalidArgument:
      return 400;
    case StatusCode::kResourceExhausted:
      return 429;
    case StatusCode::kUnavailable:
    case StatusCode::kCancelled:
      return 503;
    default:
      return 500;
  }
}

}  // namespace

// The last API recognizes every request, so it is the default.
std::span<const Api* const> Apis() {
  static const std::array apis = {&AnthropicApi(), &OpenAiApi()};
  return apis;
}

const Api& ApiOf(const HttpRequest& head) {
  return **std::ranges::find_if(Apis(), [&head](const Api* api) { return api->recognizes(head); });
}

HttpResponse Api::ErrorResponse(const Status& failure, std::optional<int> http_status) const {
  const int status = http_status.value_or(HttpStatus(failure.code()));
  HttpResponse response = {.status = status, .body = text::Serialize(error_body(failure, status))};
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace caravan::http
