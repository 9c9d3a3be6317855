#include "coordinator/http/anthropic/anthropic_api.h"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "coordinator/http/anthropic/anthropic_request.h"

namespace caravan::http {
namespace {

bool Recognizes(const HttpRequest& head) {
  return head.path.starts_with("/v1/messages") || !head.Header("anthropic-version").empty();
}

const char* ErrorType(int status) {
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

text::Json ErrorBody(const Status& failure, int status) {
  return {{"type", "error"}, {"error", {{"type", ErrorType(status)}, {"message", Message(failure)}}}};
}

text::Json ModelJson(const coordinator::ClusterStatus& cluster, std::time_t started) {
  return {{"id", cluster.model},
          {"type", "model"},
          {"display_name", cluster.model},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(started))},
          {"lifecycle", "active"},
          {"max_input_tokens", cluster.plan.context},
          {"max_tokens", cluster.plan.context}};
}

text::Json ModelList(const text::Json& model) {
  return {
      {"data", text::Json::array({model})}, {"has_more", false}, {"first_id", model["id"]}, {"last_id", model["id"]}};
}

}  // namespace

const Api& AnthropicApi() {
  static const Api api = {.generation_routes = {{"/v1/messages", ParseMessagesRequest}},
                          .tokenizer_routes = {{"/v1/messages/count_tokens", CountMessageTokens}},
                          .recognizes = Recognizes,
                          .error_body = ErrorBody,
                          .model = ModelJson,
                          .model_list = ModelList};
  return api;
}

}  // namespace caravan::http
