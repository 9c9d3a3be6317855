// Failures in the shape of each API.
#pragma once

#include <optional>

#include "base/status.h"
#include "coordinator/http/http_exchange.h"

namespace caravan {

// The HTTP status follows from the code of `failure`, unless it is given.
HttpResponse OpenAiError(const Status& failure, std::optional<int> http_status = std::nullopt);
HttpResponse AnthropicError(const Status& failure, std::optional<int> http_status = std::nullopt);

}  // namespace caravan
