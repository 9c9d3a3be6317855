// Reads the requests of Anthropic's Messages API.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan::http {

// These tokenize, so they may take long. A wrong request is kInvalidArgument.
StatusOr<ParsedRequest> ParseMessagesRequest(const text::Json& body, const text::TextModel& text,
                                             const coordinator::ClusterStatus& cluster);
StatusOr<text::Json> CountMessageTokens(const text::TextModel& text, const text::Json& body);

}  // namespace caravan::http
