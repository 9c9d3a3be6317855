// JSON helpers that the replies of several APIs share.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/inference/sampling.h"
#include "coordinator/text/request_json.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::http {

// `prefix` and 24 random hexadecimal digits.
std::string NewId(std::string_view prefix);

// Null in place of an empty string.
text::Json OrNull(const std::string& text);

// A server-sent event that is named after the `type` of its data.
std::string TypedEvent(const text::Json& data);

// A token that is not valid UTF-8 is spelled like "bytes:\xf0\x9f", so that such tokens stay distinct as JSON keys.
std::string SpellToken(const std::string& bytes);

// JSON has no infinity, so an impossible token gets -9999, as it does from OpenAI.
float FiniteLogprob(float logprob);

// A list of {"token", "logprob", "bytes", "top_logprobs"}.
text::Json LogprobsJson(const text::Tokenizer& tokenizer, std::span<const ScoredToken> tokens);

// Encodes reasoning as an opaque string, which a client keeps and sends back. It is encoded, not encrypted.
std::string PackReasoning(const std::string& reasoning);

// Reverses PackReasoning. Returns "" for a string that another service made, which cannot be decoded.
std::string UnpackReasoning(std::string_view packed);

}  // namespace caravan::http
