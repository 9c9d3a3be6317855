// Reads the conversation of an OpenAI chat completion request, whose fields /tokenize takes too.
#pragma once

#include <optional>
#include <string_view>

#include "base/status.h"
#include "coordinator/text/chat/conversation.h"

namespace caravan::text {

// `request` comes from ParseBody. This reads `messages`, `tools`, `tool_choice`, `parallel_tool_calls`,
// `response_format`, `reasoning_effort`, `thinking`, `add_generation_prompt` and `chat_template_kwargs`, and ignores
// other fields. A wrong request is kInvalidArgument.
StatusOr<Conversation> ReadChatRequest(const Json& request);

// Reads `chat_template_kwargs`, which every chat API takes. Call it after the API's own fields are in `conversation`.
// To transformers' apply_chat_template, settings such as `tools` are keyword arguments like any other, so some clients
// send them here. They count where the request does not give them, except that `thinking` and `enable_thinking` always
// do.
Status ReadTemplateKwargs(const Json& request, Conversation& conversation);

// The mode that OpenAI's APIs call "auto", "none" or "required".
std::optional<ToolChoice::Mode> FindToolChoiceMode(std::string_view name);

// Refuses a content part that is an image, audio or a file.
Status UnsupportedPart(std::string_view field, std::string_view type);

}  // namespace caravan::text
