// The steps of building a Conversation that the Responses and Messages APIs share.
#pragma once

#include <string>
#include <string_view>

#include "coordinator/http/request_fields.h"
#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/text_model.h"

namespace caravan::http {

// A note that replaces an image, audio or a file in a tool's result. An agent would send that result again in every
// later request, so refusing it would end the conversation.
text::TextPart OmittedPartNote(std::string_view type);

// Refuses a part of a message that is not text.
void RefusePart(Fields& part, std::string_view type);

// In these functions `item` is the client's object that the message comes from. These APIs may spread one turn of the
// assistant over several items, so its reasoning, content and calls join one message until another role speaks.
void AddMessage(const Fields& item, text::ChatRole role, text::MessageContent content,
                text::Conversation& conversation);
void AddReasoning(const Fields& item, std::string_view reasoning, text::Conversation& conversation);
void AddToolCall(const Fields& item, text::ToolCall call, text::Conversation& conversation);
void AddToolResult(const Fields& item, const std::string& call_id, text::MessageContent content,
                   text::Conversation& conversation);

bool EndsWithAssistant(const text::Conversation& conversation);

// `tool` is the client's definition, whose `strict` is read here. `schema` is null for a tool without arguments.
void AddTool(Fields& tool, const std::string& name, const std::string& description, std::string_view schema_field,
             const text::Json* schema, text::Conversation& conversation);

// `format` must have a `schema`.
text::ResponseFormat ReadJsonSchemaFormat(Fields& format, bool strict);

// Reads the field `effort`, which runs from "none" to "max", and takes the nearest level that the model has.
void ReadReasoningEffort(Fields& owner, const text::TextModel& text, text::ThinkingOptions& thinking);

// The last step, after the API's own fields: reads `chat_template_kwargs`, or gives the first failure in `request`.
StatusOr<text::Conversation> FinishConversation(const Fields& request, text::Conversation conversation);

}  // namespace caravan::http
