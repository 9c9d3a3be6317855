#include "coordinator/http/errors.h"

#include <nlohmann/json.hpp>

#include "coordinator/http/reply_json.h"

namespace caravan {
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

const char* OpenAiType(int status) {
  if (status >= 500) return "server_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

const char* AnthropicType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 500:
      return "api_error";
    case 503:
      return "overloaded_error";
    default:
      return "invalid_request_error";
  }
}

HttpResponse ErrorResponse(int status, const Json& body) {
  HttpResponse response = {.status = status, .body = Serialize(body)};
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace

HttpResponse OpenAiError(const Status& failure, std::optional<int> http_status) {
  const int status = http_status.value_or(HttpStatus(failure.code()));
  const Json error = {{"message", Message(failure)},
                      {"type", OpenAiType(status)},
                      {"param", OrNull(FailedField(failure))},
                      {"code", OrNull(status == 401 ? "invalid_api_key" : FailureCode(failure))}};
  return ErrorResponse(status, {{"error", error}});
}

HttpResponse AnthropicError(const Status& failure, std::optional<int> http_status) {
  const int status = http_status.value_or(HttpStatus(failure.code()));
  const Json error = {{"type", AnthropicType(status)}, {"message", Message(failure)}};
  return ErrorResponse(status, {{"type", "error"}, {"error", error}});
}

}  // namespace caravan
