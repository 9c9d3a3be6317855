// The variables that a Jinja chat template sees, shaped as transformers' apply_chat_template passes them.
#pragma once

#include <string_view>
#include <vector>

#include "coordinator/text/chat/conversation.h"

namespace caravan {

// Templates differ in the shape of message that they expect.
struct TemplateConventions {
  std::string_view part_separator = "\n";  // joins the parts of a message's content
  bool has_developer_role = false;         // otherwise that role becomes `system`
  bool requires_reasoning = false;         // every assistant message needs a `reasoning_content`
  bool string_arguments = false;           // a call's arguments are JSON text, not an object
  bool requires_object_arguments = false;  // arguments that were cut short become {}, where they would stay text
  bool null_content_with_calls = false;    // a message that has only calls has null content, not ""
};

// An object with `messages`, `tools` (null if there are none), `documents`, `add_generation_prompt`, the template
// kwargs, and those of `thinking`, `enable_thinking`, `reasoning_effort` and `preserve_thinking` that the conversation
// sets. `messages` and their `tool_calls` correspond one to one to the conversation's. All of it is untrusted text.
Json TemplateVariables(const Conversation& conversation, const TemplateConventions& conventions);

// A list of tools in OpenAI's shape, which is how models are shown them.
Json ToolsJson(const std::vector<ChatTool>& tools);

}  // namespace caravan
