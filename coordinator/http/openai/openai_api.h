// OpenAI's completions, chat completions and responses.
#pragma once

#include "coordinator/http/api.h"

namespace caravan {

const Api& OpenAiApi();

}  // namespace caravan
