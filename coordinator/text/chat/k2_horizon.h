// What K2-Horizon's template needs of a conversation.
#pragma once

#include "coordinator/text/chat/reply_syntax.h"
#include "coordinator/text/request_json.h"

namespace caravan {

// Mends the tools that the template would refuse although the API allows them: those without parameters, and those
// that require a property which they do not declare. Returns the syntax that `tool_call_format` chooses.
CallSyntax PrepareForK2Horizon(Json& template_variables);

}  // namespace caravan
