// OpenAI's Completions, Chat Completions and Responses APIs.
#pragma once

#include "coordinator/http/api.h"

namespace caravan::http {

const Api& OpenAiApi();

}  // namespace caravan::http
