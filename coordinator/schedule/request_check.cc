#include "coordinator/schedule/request_check.h"

#include <algorithm>
#include <cmath>
#include <string_view>

namespace caravan::schedule {
namespace {

Status CheckToken(std::string_view place, TokenId token, int vocabulary) {
  if (token >= 0 && token < vocabulary) return OkStatus();
  return Invalid("{} has token {}, but the model's tokens are 0 to {}", place, token, vocabulary - 1);
}

Status Require(bool holds, std::string_view name, float value, std::string_view expected) {
  return holds && std::isfinite(value) ? OkStatus() : Invalid("{} is {}, but must be {}", name, value, expected);
}

Status CheckSampling(const SamplingParams& params, int vocabulary) {
  RETURN_IF_ERROR(Require(params.temperature >= 0, "temperature", params.temperature, "0 or more"));
  RETURN_IF_ERROR(Require(params.top_k >= 0, "top_k", static_cast<float>(params.top_k), "0 or more"));
  RETURN_IF_ERROR(Require(params.top_p >= 0 && params.top_p <= 1, "top_p", params.top_p, "from 0 to 1"));
  RETURN_IF_ERROR(Require(params.min_p >= 0 && params.min_p <= 1, "min_p", params.min_p, "from 0 to 1"));
  RETURN_IF_ERROR(Require(params.repetition_penalty > 0, "repetition_penalty", params.repetition_penalty, "above 0"));
  RETURN_IF_ERROR(Require(true, "presence_penalty", params.presence_penalty, "finite"));
  RETURN_IF_ERROR(Require(true, "frequency_penalty", params.frequency_penalty, "finite"));
  for (const LogitBias& entry : params.logit_bias) {
    RETURN_IF_ERROR(CheckToken("logit_bias", entry.token, vocabulary));
    RETURN_IF_ERROR(Require(true, "a logit_bias", entry.bias, "finite"));
  }
  if (const int top = params.top_logprobs.value_or(0); top < 0 || top > vocabulary) {
    return Invalid("top_logprobs is {}, but must be from 0 to {}", top, vocabulary);
  }
  return OkStatus();
}

}  // namespace

Status CheckRequest(const coordinator::Request& request, int vocabulary, int context) {
  if (request.prompt.empty()) return Invalid("the prompt has no tokens; give it at least one");
  if (request.max_new_tokens < 0) return Invalid("max_tokens is {}, but must be 0 or more", request.max_new_tokens);
  if (std::ssize(request.prompt) + std::min(request.max_new_tokens, 1) > context) {
    return Invalid("the prompt has {} tokens, which leaves no room in the context of {}; shorten it or raise `context`",
                   request.prompt.size(), context);
  }
  for (const TokenId token : request.prompt) RETURN_IF_ERROR(CheckToken("the prompt", token, vocabulary));
  return CheckSampling(request.sampling, vocabulary);
}

}  // namespace caravan::schedule
