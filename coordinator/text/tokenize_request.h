// The /tokenize request, which the HTTP API and `caravan tokenize --jsonl` answer alike.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/status.h"
#include "coordinator/text/text_model.h"

namespace caravan::text {

// `prompt` (with `add_special_tokens`, true by default) or `messages` (with all that ReadChatRequest reads) gives
// {"tokens": [...], "count": N}. A wrong request is kInvalidArgument.
StatusOr<nlohmann::ordered_json> AnswerTokenize(const TextModel& model, const nlohmann::ordered_json& request);

// `tokens` gives {"prompt": TEXT}.
StatusOr<nlohmann::ordered_json> AnswerDetokenize(const TextModel& model, const nlohmann::ordered_json& request);

}  // namespace caravan::text
