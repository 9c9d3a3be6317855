// Anthropic's messages.
#pragma once

#include "coordinator/http/api.h"

namespace caravan {

const Api& AnthropicApi();

}  // namespace caravan
