// Anthropic's Messages API.
#pragma once

#include "coordinator/http/api.h"

namespace caravan::http {

const Api& AnthropicApi();

}  // namespace caravan::http
