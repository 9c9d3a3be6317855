#include "coordinator/text/chat/chat_request.h"

#include <functional>
#include <utility>

#include "coordinator/text/python_format.h"

namespace caravan::text {
namespace {

// Each reader takes the name of a field, for errors, and its value. A null value leaves the target as it was.

Status ReadBool(const std::string& field, const Json& value, bool& target) {
  if (!value.is_boolean() && !value.is_null()) return Expected(field, "true or false", value);
  if (value.is_boolean()) target = IsTrue(value);
  return OkStatus();
}

template <class Item>
Status ReadList(const std::string& field, const Json& list, StatusOr<Item> (*read)(const std::string&, const Json&),
                std::vector<Item>& items) {
  if (!list.is_array() && !list.is_null()) return Expected(field, "a list", list);
  for (size_t i = 0; i < list.size(); ++i) {
    ASSIGN_OR_RETURN(Item item, read(fmt::format("{}[{}]", field, i), list[i]));
    items.push_back(std::move(item));
  }
  return OkStatus();
}

// These two move a value out of an `extra` object, and leave null in its place.
Json Take(Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? Json() : std::exchange(*found, nullptr);
}

std::optional<std::string> TakeString(Json& object, const char* key) {
  if (!Member(object, key).is_string()) return std::nullopt;
  return std::move(Take(object, key).get_ref<std::string&>());
}

StatusOr<ChatTool> ReadTool(const std::string& field, const Json& given) {
  if (!given.is_object()) return Expected(field, "an object", given);
  const Json& type = Member(given, "type");
  if (!type.is_null() && type != "function") return Expected(field + ".type", "\"function\"", type);

  ChatTool tool = {.extra = given, .field = field + ".function", .parameters_field = field + ".function.parameters"};
  Json& function = FunctionOf(tool.extra);
  std::optional<std::string> name = TakeString(function, "name");
  if (!name) return Expected(tool.field + ".name", "a string", Member(function, "name"));
  tool.name = *std::move(name);
  tool.description = TakeString(function, "description");
  tool.parameters = Take(function, "parameters");
  RETURN_IF_ERROR(ReadBool(tool.field + ".strict", Member(function, "strict"), tool.strict));
  return tool;
}

StatusOr<ToolCall> ReadToolCall(const std::string& field, const Json& given) {
  const Json& name = Member(Member(given, "function"), "name");
  if (!name.is_string()) return Expected(field + ".function.name", "a string", name);
  ToolCall call = {.name = StringOf(name), .extra = given};
  call.id = TakeString(call.extra, "id");
  call.extra["function"]["name"] = nullptr;
  call.arguments = Take(call.extra["function"], "arguments");
  if (call.arguments.is_null()) call.arguments = Json::object();
  if (!call.arguments.is_string() && !call.arguments.is_object()) {
    return Expected(field + ".function.arguments", "a string or an object", call.arguments);
  }
  return call;
}

// Each of these types is also spelled input_NAME and NAME_url.
bool IsMedia(std::string_view type) {
  if (type.starts_with("input_")) type.remove_prefix(6);
  if (type.ends_with("_url")) type.remove_suffix(4);
  return type == "image" || type == "video" || type == "audio";
}

// A tool may answer with any JSON, which the model then sees as text.
StatusOr<ContentPart> ReadPart(const std::string& field, const Json& part, ChatRole role) {
  if (part.is_string()) return TextPart{StringOf(part)};
  const std::string& type = StringOf(Member(part, "type"));
  if (IsMedia(type)) return UnsupportedPart(field, type);
  const Json& text = Member(part, type == "refusal" ? "refusal" : "text");
  if (text.is_string()) return TextPart{StringOf(text)};
  if (role == ChatRole::kTool) return TextPart{PythonJson(part)};
  if (type.empty() || type == "text") return Expected(field + ".text", "a string", text);
  return Expected(field + ".type", "\"text\"", Member(part, "type"));
}

Status ReadContent(const std::string& field, const Json& content, ChatMessage& message) {
  const bool from_tool = message.role == ChatRole::kTool;
  const bool optional = from_tool || message.role == ChatRole::kAssistant || !message.tools.empty();
  if (content.is_string()) {
    message.content.emplace_back(TextPart{StringOf(content)});
  } else if (content.is_array()) {
    for (size_t i = 0; i < content.size(); ++i) {
      ASSIGN_OR_RETURN(ContentPart part, ReadPart(fmt::format("{}[{}]", field, i), content[i], message.role));
      message.content.push_back(std::move(part));
    }
  } else if (from_tool && !content.is_null()) {
    message.content.emplace_back(TextPart{PythonJson(content)});
  } else if (!content.is_null() || !optional) {
    return Expected(field, "a string or a list of parts", content);
  }
  return OkStatus();
}

// Clients send null or [] for fields that they do not use, but templates test whether a field is there.
Json ExtraOf(const Json& message) {
  Json extra;
  for (const auto& [key, value] : MembersOf(message)) {
    if (value.is_null() || (value.is_array() && value.empty() && key != "content")) continue;
    const bool typed = key == "role" || key == "content" || key == "tool_calls" || key == "tools";
    extra[key] = typed ? Json() : value;
  }
  extra.emplace("content", nullptr);
  return extra;
}

// Clients send it as `reasoning_content` or as `reasoning`. The second stays in `extra`, since some templates read it.
std::optional<std::string> TakeReasoning(Json& extra) {
  if (!StringOf(Member(extra, "reasoning_content")).empty()) return TakeString(extra, "reasoning_content");
  if (!extra.contains("reasoning")) return std::nullopt;
  return StringOf(extra["reasoning"]);
}

StatusOr<ChatMessage> ReadMessage(const std::string& field, const Json& given) {
  if (!given.is_object()) return Expected(field, "an object", given);
  const std::optional<ChatRole> role = FindRole(StringOf(Member(given, "role")));
  if (!role) return Expected(field + ".role", "system, developer, user, assistant or tool", Member(given, "role"));

  ChatMessage message = {.role = *role, .extra = ExtraOf(given), .field = field};
  for (const char* key : {"name", "reasoning", "reasoning_content", "tool_call_id"}) {
    const Json& value = Member(message.extra, key);
    if (!value.is_null() && !value.is_string()) return Expected(field + "." + key, "a string", value);
  }
  if (IsTrue(Member(given, "partial"))) {
    return FieldError(field + ".partial", "not supported; to continue a reply, send its prompt to /v1/completions");
  }
  message.name = TakeString(message.extra, "name");
  message.tool_call_id = TakeString(message.extra, "tool_call_id");
  if (message.role == ChatRole::kAssistant) message.reasoning = TakeReasoning(message.extra);
  RETURN_IF_ERROR(ReadList(field + ".tool_calls", Member(given, "tool_calls"), ReadToolCall, message.tool_calls));
  RETURN_IF_ERROR(ReadList(field + ".tools", Member(given, "tools"), ReadTool, message.tools));
  RETURN_IF_ERROR(ReadContent(field + ".content", Member(given, "content"), message));
  return message;
}

StatusOr<ToolChoice::Name> ReadToolName(const std::string& field, const Json& tool) {
  const Json& name = Member(FunctionOf(tool), "name");
  if (!name.is_string()) return Expected(field + ".function.name", "the name of one of the tools", name);
  return ToolChoice::Name{StringOf(name), field + ".function.name"};
}

Status ReadToolChoice(const std::string& field, const Json& given, ToolChoice& choice) {
  if (given.is_null()) return OkStatus();
  const Json& type = Member(given, "type");
  if (type == "function") {
    ASSIGN_OR_RETURN(ToolChoice::Name name, ReadToolName(field, given));
    choice.mode = ToolChoice::Mode::kNamed;
    choice.allowed.emplace().push_back(std::move(name));
    return OkStatus();
  }
  const Json& allowed = Member(given, "allowed_tools");
  const auto mode = FindToolChoiceMode(StringOf(type == "allowed_tools" ? Member(allowed, "mode") : given));
  if (!mode) {
    return Expected(field, "auto, none, required, a function, or allowed_tools with the mode auto or required", given);
  }
  choice.mode = *mode;
  if (given.is_string()) return OkStatus();
  const Json& tools = Member(allowed, "tools");
  if (tools.is_null()) return Expected(field + ".allowed_tools.tools", "a list", tools);
  return ReadList(field + ".allowed_tools.tools", tools, ReadToolName, choice.allowed.emplace());
}

Status ReadResponseFormat(const std::string& field, const Json& given, ResponseFormat& format) {
  const Json& type = Member(given, "type");
  if (given.is_null() || type == "text") return OkStatus();
  if (!given.is_object()) return Expected(field, "an object", given);
  format.field = field;
  if (type == "json_object") {
    format.type = ResponseFormat::Type::kJsonObject;
    return OkStatus();
  }
  if (type != "json_schema") return Expected(field + ".type", "text, json_object or json_schema", type);
  const Json& wrapper = Member(given, "json_schema");
  if (!wrapper.is_object()) return Expected(field + ".json_schema", "an object", wrapper);
  format.type = ResponseFormat::Type::kJsonSchema;
  // Moonshot's API also takes the schema itself in place of the wrapper.
  format.schema = Member(wrapper, "schema").is_null() ? wrapper : Member(wrapper, "schema");
  format.schema_field = field + ".json_schema.schema";
  return ReadBool(field + ".json_schema.strict", Member(wrapper, "strict"), format.strict);
}

Status ReadEffort(const std::string& field, const Json& effort, ThinkingOptions& thinking) {
  if (effort.is_null()) return OkStatus();
  if (!effort.is_string()) return Expected(field, "a string", effort);
  thinking.effort = StringOf(effort);
  thinking.effort_field = field;
  if (effort == "none" && !thinking.enabled) thinking.enabled.emplace(false);
  return OkStatus();
}

// Moonshot's API has {"type": "enabled" or "disabled", "keep": "all"}, and its tokenizer takes a boolean.
Status ReadThinking(const Json& given, ThinkingOptions& thinking) {
  if (given.is_boolean()) thinking.enabled = IsTrue(given);
  if (given.is_boolean() || given.is_null()) return OkStatus();
  if (!given.is_object()) return Expected("thinking", "an object", given);
  const Json& type = Member(given, "type");
  if (type != "enabled" && type != "disabled") return Expected("thinking.type", "enabled or disabled", type);
  thinking.enabled = type == "enabled";
  const Json& keep = Member(given, "keep");
  if (!keep.is_null() && keep != "all") return Expected("thinking.keep", "all", keep);
  thinking.keep_history = !keep.is_null();
  return OkStatus();
}

// Reads the settings that may be in the request or among its chat_template_kwargs, unless they are already set.
Status ReadSettings(const std::string& prefix, const std::function<const Json&(const char*)>& find,
                    Conversation& conversation) {
  if (conversation.tools.empty()) {
    RETURN_IF_ERROR(ReadList(prefix + "tools", find("tools"), ReadTool, conversation.tools));
  }
  if (conversation.response_format.type == ResponseFormat::Type::kText) {
    RETURN_IF_ERROR(
        ReadResponseFormat(prefix + "response_format", find("response_format"), conversation.response_format));
  }
  if (!conversation.thinking.effort) {
    RETURN_IF_ERROR(ReadEffort(prefix + "reasoning_effort", find("reasoning_effort"), conversation.thinking));
  }
  RETURN_IF_ERROR(ReadToolChoice(prefix + "tool_choice", find("tool_choice"), conversation.tool_choice));
  return ReadBool(prefix + "add_generation_prompt", find("add_generation_prompt"), conversation.add_generation_prompt);
}

}  // namespace

StatusOr<Conversation> ReadChatRequest(const Json& request) {
  const auto find = [&request](const char* key) -> const Json& { return Member(request, key); };
  if (ElementsOf(find("messages")).empty()) {
    return Expected("messages", "a list of at least one message", find("messages"));
  }
  Conversation conversation;
  RETURN_IF_ERROR(ReadList("messages", find("messages"), ReadMessage, conversation.messages));
  RETURN_IF_ERROR(ReadBool("parallel_tool_calls", find("parallel_tool_calls"), conversation.parallel_tool_calls));
  RETURN_IF_ERROR(ReadThinking(find("thinking"), conversation.thinking));
  RETURN_IF_ERROR(ReadSettings("", find, conversation));
  RETURN_IF_ERROR(ReadTemplateKwargs(request, conversation));
  return conversation;
}

Status ReadTemplateKwargs(const Json& request, Conversation& conversation) {
  const Json& kwargs = Member(request, "chat_template_kwargs");
  if (kwargs.is_null()) return OkStatus();
  if (!kwargs.is_object()) return Expected("chat_template_kwargs", "an object", kwargs);

  const std::string prefix = "chat_template_kwargs.";
  const auto unless_in_request = [&](const char* key) -> const Json& {
    static const Json absent;
    return Member(request, key).is_null() ? Member(kwargs, key) : absent;
  };
  RETURN_IF_ERROR(ReadSettings(prefix, unless_in_request, conversation));
  for (const char* key : {"enable_thinking", "thinking"}) {
    const Json& value = Member(kwargs, key);
    if (!value.is_null()) RETURN_IF_ERROR(ReadBool(prefix + key, value, conversation.thinking.enabled.emplace()));
  }
  conversation.template_kwargs = kwargs;
  for (const char* key : {"enable_thinking", "thinking", "reasoning_effort"}) conversation.template_kwargs.erase(key);
  return OkStatus();
}

std::optional<ToolChoice::Mode> FindToolChoiceMode(std::string_view name) {
  if (name == "auto") return ToolChoice::Mode::kAuto;
  if (name == "none") return ToolChoice::Mode::kNone;
  if (name == "required") return ToolChoice::Mode::kRequired;
  return std::nullopt;
}

Status UnsupportedPart(std::string_view field, std::string_view type) {
  return FieldError(field,
                    fmt::format("'{:.40}' is not supported, since Caravan runs only text; remove this part", type));
}

}  // namespace caravan::text
