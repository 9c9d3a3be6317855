#include "coordinator/text/chat/template_variables.h"

#include <utility>

#include "coordinator/text/python_format.h"

namespace caravan::text {
namespace {

std::string JoinedText(const MessageContent& content, std::string_view part_separator) {
  std::string text;
  std::string_view separator;
  const auto append = [&](const TextPart& part) {
    text.append(std::exchange(separator, part_separator)).append(part.text);
  };
  for (const ContentPart& part : content) std::visit(append, part);
  return text;
}

Json ArgumentsJson(const Json& arguments, const TemplateConventions& conventions) {
  if (conventions.string_arguments) return arguments.is_object() ? Json(PythonJson(arguments)) : arguments;
  std::optional<Json> parsed = ParseArguments(arguments);
  if (!parsed) return conventions.requires_object_arguments ? Json::object() : arguments;
  for (Json& value : *parsed) {
    if (conventions.json_text_for_containers && value.is_structured()) value = PythonJson(value);
  }
  return *std::move(parsed);
}

Json ToolCallJson(const ToolCall& call, const TemplateConventions& conventions) {
  Json json = call.extra;
  if (call.id) json["id"] = *call.id;
  if (json["type"].is_null()) json["type"] = "function";
  // Some templates print this object whole, so its order must not depend on the client's.
  Json function = {{"name", call.name}, {"arguments", ArgumentsJson(call.arguments, conventions)}};
  for (const auto& [key, value] : json["function"].items()) function.emplace(key, Json(value));
  json["function"] = std::move(function);
  return json;
}

Json MessageJson(const ChatMessage& message, const TemplateConventions& conventions) {
  Json json = message.extra;
  const bool as_system = message.role == ChatRole::kDeveloper && !conventions.has_developer_role;
  json["role"] = message.role == ChatRole::kTool ? conventions.result_role
                                                 : RoleName(as_system ? ChatRole::kSystem : message.role);
  if (message.name) json["name"] = *message.name;
  if (message.tool_call_id) json["tool_call_id"] = *message.tool_call_id;
  const bool has_reasoning =
      message.reasoning || (message.role == ChatRole::kAssistant && conventions.requires_reasoning);
  if (has_reasoning && json["reasoning_content"].is_null()) json["reasoning_content"] = message.reasoning.value_or("");

  std::string text = JoinedText(message.content, conventions.part_separator);
  if (conventions.content_hides_calls && !message.tool_calls.empty()) text.clear();
  const bool only_calls = text.empty() && !message.tool_calls.empty();
  json["content"] = only_calls && conventions.null_content_with_calls ? Json() : Json(std::move(text));
  for (const ToolCall& call : message.tool_calls) json["tool_calls"].push_back(ToolCallJson(call, conventions));
  if (!message.tools.empty()) json["tools"] = ToolsJson(message.tools);
  return json;
}

void CompleteTool(Json& function) {
  if (function["description"].is_null()) function["description"] = "";
  Json& parameters = function["parameters"];
  if (!parameters.is_object()) parameters = Json::object();
  parameters.emplace("type", "object");
  parameters.emplace("properties", Json::object());
  parameters.emplace("required", Json::array());
}

}  // namespace

Json TemplateVariables(const Conversation& conversation, const TemplateConventions& conventions) {
  Json variables = conversation.template_kwargs;
  // An ordered object copies all its values when it grows, so this leaves room for these keys and a format's own.
  variables.get_ref<Json::object_t&>().reserve(variables.size() + 16);
  const ThinkingOptions& thinking = conversation.thinking;
  for (const char* key : {"thinking", "enable_thinking"}) {
    if (thinking.enabled) variables[key] = *thinking.enabled;
  }
  if (thinking.effort) variables["reasoning_effort"] = *thinking.effort;
  if (thinking.keep_history) variables.emplace("preserve_thinking", true);
  variables["add_generation_prompt"] = conversation.add_generation_prompt;
  variables.emplace("documents", nullptr);
  variables["tools"] = conversation.tools.empty() ? Json() : ToolsJson(conversation.tools);
  for (Json& tool : variables["tools"]) {
    if (conventions.requires_whole_tools) CompleteTool(FunctionOf(tool));
  }
  Json& messages = variables["messages"] = Json::array();
  for (const ChatMessage& message : conversation.messages) messages.push_back(MessageJson(message, conventions));
  if (conventions.short_call_ids) {
    RewriteCallIds(
        conversation.messages, [](const ToolCall& /*call*/, size_t number) { return ShortCallId(number); }, messages);
  }
  return variables;
}

Json ToolsJson(const std::vector<ChatTool>& tools) {
  Json list = Json::array();
  for (const ChatTool& tool : tools) {
    Json json = tool.extra.is_null() ? Json{{"type", "function"}, {"function", nullptr}} : tool.extra;
    Json& function = FunctionOf(json);
    function["name"] = tool.name;
    if (tool.description) function["description"] = *tool.description;
    if (!tool.parameters.is_null()) function["parameters"] = tool.parameters;
    if (tool.strict) function["strict"] = true;
    list.push_back(std::move(json));
  }
  return list;
}

void RewriteCallIds(const std::vector<ChatMessage>& messages,
                    const std::function<std::string(const ToolCall& call, size_t number)>& make_id,
                    Json& messages_json) {
  std::vector<std::string> ids;  // of all calls so far
  PendingCalls pending;
  size_t first_call = 0;
  size_t results = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::vector<ToolCall>& calls = messages[i].tool_calls;
    if (!calls.empty()) {
      pending = PendingCalls(calls);
      first_call = ids.size();
      results = 0;
      for (size_t call = 0; call < calls.size(); ++call) {
        ids.push_back(make_id(calls[call], ids.size()));
        messages_json[i]["tool_calls"][call]["id"] = ids.back();
      }
    } else if (messages[i].role == ChatRole::kTool) {
      const size_t call = first_call + pending.Answer(messages[i]).value_or(results);
      ++results;
      if (call < ids.size()) messages_json[i]["tool_call_id"] = ids[call];
    }
  }
}

std::string ShortCallId(size_t number) { return fmt::format("call{:05}", number % 100'000); }

}  // namespace caravan::text
