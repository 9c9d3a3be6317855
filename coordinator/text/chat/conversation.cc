#include "coordinator/text/chat/conversation.h"

#include <algorithm>
#include <set>

namespace caravan::text {
namespace {

// Call syntaxes write a tool's name without escaping it.
bool IsToolName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxToolNameBytes && name.find_first_of("\"&<>\\") == std::string_view::npos &&
         std::none_of(name.begin(), name.end(), [](unsigned char byte) { return byte <= ' '; });
}

Status ValidateSchema(const Json& schema, const std::string& field) {
  return schema.is_object() || schema.is_boolean() ? OkStatus() : Expected(field, "a JSON Schema", schema);
}

Status ValidateTool(const ChatTool& tool) {
  if (!tool.parameters.is_null()) RETURN_IF_ERROR(ValidateSchema(tool.parameters, tool.parameters_field));
  if (IsToolName(tool.name)) return OkStatus();
  return Expected(tool.field + ".name",
                  fmt::format("1 to {} bytes without whitespace or any of \"&<>\\", kMaxToolNameBytes), tool.name);
}

std::set<std::string_view> NamesOf(const std::vector<ToolChoice::Name>& tools) {
  std::set<std::string_view> names;
  for (const ToolChoice::Name& tool : tools) names.insert(tool.name);
  return names;
}

}  // namespace

std::optional<ChatRole> FindRole(std::string_view name) {
  const auto found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end()) return std::nullopt;
  return static_cast<ChatRole>(found - kRoleNames.begin());
}

Status Validate(const Conversation& conversation) {
  RETURN_IF_ERROR(ValidateToolCount(conversation));
  std::set<std::string_view> declared;
  for (const ChatTool* tool : DeclaredTools(conversation)) {
    RETURN_IF_ERROR(ValidateTool(*tool));
    declared.insert(tool->name);
  }

  const ToolChoice& choice = conversation.tool_choice;
  if (choice.allowed) {
    for (const auto& [name, field] : *choice.allowed) {
      if (!declared.contains(name)) return Expected(field, "the name of one of the tools", name);
    }
  }
  if (choice.requires_call() && CallableTools(conversation).empty()) {
    return FieldError("tool_choice", "it requires a call, but there are no tools");
  }

  const ResponseFormat& format = conversation.response_format;
  if (format.type != ResponseFormat::Type::kJsonSchema) return OkStatus();
  return ValidateSchema(format.schema, format.schema_field);
}

Status ValidateToolCount(const Conversation& conversation) {
  const std::vector<const ChatTool*> tools = DeclaredTools(conversation);
  if (tools.size() <= kMaxTools) return OkStatus();
  return FieldError(tools[kMaxTools]->field, fmt::format("there are over {} tools; send fewer", kMaxTools));
}

std::vector<const ChatTool*> DeclaredTools(const Conversation& conversation) {
  std::vector<const ChatTool*> tools;
  for (const ChatTool& tool : conversation.tools) tools.push_back(&tool);
  for (const ChatMessage& message : conversation.messages) {
    for (const ChatTool& tool : message.tools) tools.push_back(&tool);
  }
  return tools;
}

std::vector<const ChatTool*> CallableTools(const Conversation& conversation) {
  const ToolChoice& choice = conversation.tool_choice;
  if (choice.mode == ToolChoice::Mode::kNone) return {};
  std::vector<const ChatTool*> tools = DeclaredTools(conversation);
  std::map<std::string_view, const ChatTool*> latest;
  for (const ChatTool* tool : tools) latest[tool->name] = tool;
  std::erase_if(tools, [&](const ChatTool* tool) { return latest[tool->name] != tool; });
  if (choice.allowed) {
    const std::set<std::string_view> allowed = NamesOf(*choice.allowed);
    std::erase_if(tools, [&](const ChatTool* tool) { return !allowed.contains(tool->name); });
  }
  return tools;
}

std::optional<Json> ParseArguments(const Json& arguments) {
  if (arguments.is_object()) return arguments;
  const std::string& text = StringOf(arguments);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return Json::object();
  StatusOr<Json> parsed = ParseBody(text);
  if (!parsed.ok()) return std::nullopt;
  return *std::move(parsed);
}

PendingCalls::PendingCalls(const std::vector<ToolCall>& calls) {
  for (const ToolCall& call : calls) unanswered_.emplace(call.id.value_or(""), unanswered_.size());
}

std::optional<size_t> PendingCalls::Answer(const ChatMessage& result) {
  const std::string id = result.tool_call_id.value_or("");
  const auto call = unanswered_.lower_bound(id);
  if (call == unanswered_.end() || call->first != id) return std::nullopt;
  return unanswered_.extract(call).mapped();
}

}  // namespace caravan::text
