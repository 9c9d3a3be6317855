// Reads the requests of OpenAI's Completions and Chat Completions APIs, with vLLM's extensions.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/http/request_fields.h"

namespace caravan::http {

// These tokenize, so they may take long. A wrong request is kInvalidArgument. The result must not outlive `text`.
StatusOr<ParsedRequest> ParseCompletionRequest(const text::Json& body, const text::TextModel& text,
                                               const coordinator::ClusterStatus& cluster);
StatusOr<ParsedRequest> ParseChatCompletionRequest(const text::Json& body, const text::TextModel& text,
                                                   const coordinator::ClusterStatus& cluster);

}  // namespace caravan::http
