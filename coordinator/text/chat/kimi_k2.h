// What Moonshot's tokenizer and service do to a conversation before Kimi K2's template sees it.
#pragma once

#include "coordinator/text/request_json.h"

namespace caravan::text {

struct Conversation;

// Changes the conversation's TemplateVariables. Sorts the tools' keys and declares the tools in TypeScript. Gives every
// call, and its result, the id "functions.NAME:n", which is the only place where the model sees the function's name.
void PrepareForKimiK2(const Conversation& conversation, Json& template_variables);

}  // namespace caravan::text
