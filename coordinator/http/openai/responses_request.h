// Reads the requests of OpenAI's Responses API. Nothing is stored, so each request has its whole conversation.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan {

// These tokenize, so they may take long. A wrong request is kInvalidArgument. The result must not outlive `text`.
StatusOr<ParsedRequest> ParseResponsesRequest(const Json& body, const TextModel& text, const ClusterStatus& cluster);
StatusOr<Json> CountResponseTokens(const TextModel& text, const Json& body);

}  // namespace caravan
