#include "coordinator/http/openai/openai_api.h"

#include <nlohmann/json.hpp>

#include "coordinator/http/openai/openai_request.h"
#include "coordinator/http/openai/responses_request.h"
#include "coordinator/http/reply_json.h"

namespace caravan {
namespace {

const char* ErrorType(int status) {
  if (status >= 500) return "server_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

Json ErrorBody(const Status& failure, int status) {
  const Json error = {{"message", Message(failure)},
                      {"type", ErrorType(status)},
                      {"param", OrNull(FailedField(failure))},
                      {"code", OrNull(status == 401 ? "invalid_api_key" : FailureCode(failure))}};
  return {{"error", error}};
}

Json ModelJson(const ClusterStatus& cluster, std::time_t started) {
  return {{"id", cluster.model},
          {"object", "model"},
          {"created", started},
          {"owned_by", "caravan"},
          {"max_model_len", cluster.plan.context}};
}

Json ModelList(const Json& model) { return {{"object", "list"}, {"data", Json::array({model})}}; }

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

}  // namespace caravan
