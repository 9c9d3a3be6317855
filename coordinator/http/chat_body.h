// The body of a chat completion, which the other chat APIs are translated into. A heavy header, for source files.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "coordinator/http/request_fields.h"
#include "coordinator/text/json.h"
#include "coordinator/text/text_model.h"

namespace caravan {

using TextParts = std::vector<std::string>;

// Stands for an image, a sound or a file in a tool's result. An agent would send that result again in every later
// request, so refusing it would end the conversation.
std::string UnreadablePart(std::string_view type);

// Refuses a part of a message that is not text.
void RefusePart(Fields& part, std::string_view type);

class ChatBody {
 public:
  // `messages_field` is where the client has its messages. `text` must outlive this.
  ChatBody(Fields& request, std::string_view messages_field, const TextModel& text);

  // What the assistant thinks, says and calls joins one message, until someone else speaks.
  void AddMessage(const std::string& role, TextParts parts);
  void AddReasoning(const std::string& reasoning);
  void AddCall(const std::string& id, const std::string& name, const Json& arguments);
  void AddResult(const std::string& call_id, TextParts parts);

  // `tool` is the client's definition, whose `strict` is read here. `schema` is null for a tool without arguments.
  void AddTool(Fields& tool, std::string_view schema_field, const std::string& name, const std::string& description,
               const Json* schema);
  void RemoveTool(const std::string& name);  // if there is one

  // `choice` has the shape of a chat completion's.
  void SetToolChoice(Json choice) { settings_["tool_choice"] = std::move(choice); }
  void SetParallelCalls(bool allowed) { settings_["parallel_tool_calls"] = allowed; }

  // `format` has a `schema`.
  void SetJsonSchema(Fields& format, bool strict);
  void SetJsonObject() { settings_["response_format"] = {{"type", "json_object"}}; }

  // Reads a field whose value is from "none" to "max", and takes the nearest that the model knows.
  void ReadEffort(Fields& fields, std::string_view name);
  void SetThinking(bool thinking) { settings_["thinking"] = thinking; }
  void KeepAllReasoning() { settings_["chat_template_kwargs"]["preserve_thinking"] = true; }

  bool empty() const { return messages_.empty(); }
  bool EndsWithAssistant() const;

  // Call one of these, once. A failure names the client's own field.
  StatusOr<ChatPrompt> Render();
  StatusOr<size_t> CountTokens();

 private:
  struct Tool {
    std::string name;
    Json function;
    std::string place;
    std::string schema_place;
  };

  Json& AssistantMessage();
  Json Finish();
  Status InClientsTerms(const Status& failure) const;

  const TextModel& text_;
  Json messages_ = Json::array();
  std::vector<Tool> tools_;
  Json settings_ = Json::object();
  std::map<std::string, std::string> origins_;  // from places in this body to places in the client's
};

// The `tool_choice` that names one function.
Json NamedChoice(const std::string& name);

}  // namespace caravan
