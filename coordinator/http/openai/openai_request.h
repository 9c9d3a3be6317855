// OpenAI's completions and chat completions, with vLLM's extensions, translated into a generation.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/http/request_fields.h"

namespace caravan {

// These tokenize, so they may take long. A wrong request is kInvalidArgument. The result must not outlive `text`.
StatusOr<Translation> TranslateCompletion(const Json& body, const TextModel& text, const ClusterStatus& cluster);
StatusOr<Translation> TranslateChatCompletion(const Json& body, const TextModel& text, const ClusterStatus& cluster);

}  // namespace caravan
