// Anthropic's Messages API.
#pragma once

#include "coordinator/http/api.h"

namespace caravan {

const Api& AnthropicApi();

}  // namespace caravan
