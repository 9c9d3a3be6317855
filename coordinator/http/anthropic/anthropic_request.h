// Reads the requests of Anthropic's Messages API.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan {

// These tokenize, so they may take long. A wrong request is kInvalidArgument.
StatusOr<ParsedRequest> ParseMessagesRequest(const Json& body, const TextModel& text, const ClusterStatus& cluster);
StatusOr<Json> CountMessageTokens(const TextModel& text, const Json& body);

}  // namespace caravan
