#include "coordinator/http/openai/openai_api.h"

#include <nlohmann/json.hpp>

#include "coordinator/http/openai/openai_request.h"
#include "coordinator/http/openai/responses_request.h"
#include "coordinator/http/reply_json.h"

namespace caravan::http {
namespace {

const char* ErrorType(int status) {
  if (status >= 500) return "server_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

text::Json ErrorBody(const Status& failure, int status) {
  const text::Json error = {{"message", Message(failure)},
                            {"type", ErrorType(status)},
                            {"param", OrNull(text::FailedField(failure))},
                            {"code", OrNull(status == 401 ? "invalid_api_key" : text::FailureCode(failure))}};
  return {{"error", error}};
}

text::Json ModelJson(const coordinator::ClusterStatus& cluster, std::time_t started) {
  return {{"id", cluster.model},
          {"object", "model"},
          {"created", started},
          {"owned_by", "caravan"},
          {"max_model_len", cluster.plan.context}};
}

text::Json ModelList(const text::Json& model) { return {{"object", "list"}, {"data", text::Json::array({model})}}; }

}  // namespace

const Api& OpenAiApi() {
  static const Api api = {.generation_routes = {{"/v1/chat/completions", ParseChatCompletionRequest},
                                                {"/v1/responses", ParseResponsesRequest},
                                                {"/v1/completions", ParseCompletionRequest}},
                          .tokenizer_routes = {{"/v1/responses/input_tokens", CountResponseTokens}},
                          .recognizes = [](const HttpRequest& /*head*/) { return true; },
                          .error_body = ErrorBody,
                          .model = ModelJson,
                          .model_list = ModelList};
  return api;
}

}  // namespace caravan::http
