// Reads the requests of OpenAI's Responses API. Nothing is stored, so each request has its whole conversation.
#pragma once

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan::http {

// These tokenize, so they may take long. A wrong request is kInvalidArgument. The result must not outlive `text`.
StatusOr<ParsedRequest> ParseResponsesRequest(const text::Json& body, const text::TextModel& text,
                                              const coordinator::ClusterStatus& cluster);
StatusOr<text::Json> CountResponseTokens(const text::TextModel& text, const text::Json& body);

}  // namespace caravan::http
