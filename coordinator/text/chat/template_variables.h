// The variables that a Jinja chat template sees, shaped as transformers' apply_chat_template passes them.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/chat/conversation.h"

namespace caravan::text {

// Templates differ in the shape of message that they expect.
struct TemplateConventions {
  std::string_view part_separator = "\n";  // joins the parts of a message's content
  std::string_view result_role = "tool";   // the role of a tool's result
  bool one_system_message = false;         // TemplateRenderer merges all system messages into a first one
  bool has_developer_role = false;         // otherwise that role becomes `system`
  bool requires_reasoning = false;         // every assistant message needs a `reasoning_content`
  bool string_arguments = false;           // a call's arguments are JSON text, not an object
  bool requires_object_arguments = false;  // arguments that were cut short become {}, where they would stay text
  bool null_content_with_calls = false;    // a message that has only calls has null content, not ""
  bool content_hides_calls = false;  // a message with calls loses its content, or the template would skip the calls
  bool json_text_for_containers = false;  // arrays and objects among the arguments are JSON text, not Python's repr
  bool short_call_ids = false;            // ids are replaced by ShortCallId's
  bool requires_whole_tools = false;      // every tool needs a `description` and `parameters`
  bool one_call_per_message = false;      // TemplateRenderer splits a message that has several calls
};

// An object with `messages`, `tools` (null if there are none), `documents`, `add_generation_prompt`, the template
// kwargs, and those of `thinking`, `enable_thinking`, `reasoning_effort` and `preserve_thinking` that the conversation
// sets. `messages` and their `tool_calls` correspond one to one to the conversation's. All of it is untrusted text.
Json TemplateVariables(const Conversation& conversation, const TemplateConventions& conventions);

// A list of tools in OpenAI's shape, which is how models are shown them.
Json ToolsJson(const std::vector<ChatTool>& tools);

// Gives every call, and its result, the id that `make_id` returns for the call and its position among all calls. A
// result whose id matches no call answers the call at its own position, if there is one.
void RewriteCallIds(const std::vector<ChatMessage>& messages,
                    const std::function<std::string(const ToolCall& call, size_t number)>& make_id,
                    Json& messages_json);

// An id of nine letters and digits, which is all that Mistral's templates take.
std::string ShortCallId(size_t number);

}  // namespace caravan::text
