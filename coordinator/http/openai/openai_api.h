// OpenAI's Completions, Chat Completions and Responses APIs.
#pragma once

#include "coordinator/http/api.h"

namespace caravan {

const Api& OpenAiApi();

}  // namespace caravan
