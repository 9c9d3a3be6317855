// What K2-Horizon's template needs of a conversation.
#pragma once

#include "coordinator/text/chat/conversation.h"

namespace caravan::text {

// Mends the tools that the template would refuse although the API allows them: those without parameters, and those
// that require a property which they do not declare.
void PrepareForK2Horizon(const Conversation& conversation, Json& template_variables);

}  // namespace caravan::text
