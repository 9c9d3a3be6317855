#include "coordinator/text/chat/conversation.h"

#include <algorithm>

#include "coordinator/text/python_format.h"

namespace caravan {
namespace {

// Each also goes by input_NAME and NAME_url.
bool IsMedium(std::string_view type) {
  if (type.starts_with("input_")) type.remove_prefix(6);
  if (type.ends_with("_url")) type.remove_suffix(4);
  return type == "image" || type == "video" || type == "audio";
}

// A tool may answer with any JSON.
StatusOr<std::string> ReadPart(const std::string& place, const Json& part, bool from_tool) {
  if (part.is_string()) return StringOf(part);
  const std::string& type = StringOf(Member(part, "type"));
  if (IsMedium(type)) {
    return FieldError(place,
                      fmt::format("'{}' is not supported, since Caravan runs only text; remove this part", type));
  }
  const Json& text = Member(part, type == "refusal" ? "refusal" : "text");
  if (text.is_string()) return StringOf(text);
  if (from_tool) return PythonJson(part);
  if (type.empty() || type == "text") return Expected(place + ".text", "a string", text);
  return Expected(place + ".type", "\"text\"", Member(part, "type"));
}

Status ReadContent(const std::string& place, Json& message) {
  const bool from_tool = StringOf(Member(message, "role")) == "tool";
  const bool optional = StringOf(Member(message, "role")) == "assistant" || from_tool || message.contains("tools");
  Json& content = message["content"];
  Json parts = Json::array();
  if (content.is_string()) {
    parts.push_back(std::move(content));
  } else if (content.is_array()) {
    for (const Json& part : content) {
      ASSIGN_OR_RETURN(std::string text, ReadPart(fmt::format("{}[{}]", place, parts.size()), part, from_tool));
      parts.push_back(std::move(text));
    }
  } else if (from_tool && !content.is_null()) {
    parts.push_back(PythonJson(content));
  } else if (!content.is_null() || !optional) {
    return Expected(place, "a string or a list of parts", content);
  }
  content = std::move(parts);
  return OkStatus();
}

Status ReadCalls(const std::string& place, Json& calls) {
  if (!calls.is_array()) return Expected(place, "a list", calls);
  for (size_t i = 0; i < calls.size(); ++i) {
    const std::string function = fmt::format("{}[{}].function", place, i);
    const Json& name = Member(Member(calls[i], "function"), "name");
    if (!name.is_string()) return Expected(function + ".name", "a string", name);
    Json& arguments = calls[i]["function"]["arguments"];
    if (arguments.is_null()) arguments = Json::object();
    if (!arguments.is_string() && !arguments.is_object()) {
      return Expected(function + ".arguments", "a string or an object", arguments);
    }
  }
  return OkStatus();
}

Status CheckTools(const std::string& place, const Json& tools) {
  if (!tools.is_array() && !tools.is_null()) return Expected(place, "a list", tools);
  for (size_t i = 0; i < tools.size(); ++i) {
    const Json& tool = tools[i];
    if (!tool.is_object()) return Expected(fmt::format("{}[{}]", place, i), "an object", tool);
    const Json& name = Member(FunctionOf(tool), "name");
    const Json& type = Member(tool, "type");
    if (name.is_null() && !type.is_null() && type != "function") {
      return Expected(fmt::format("{}[{}].type", place, i), "\"function\"", type);
    }
    if (!name.is_string()) return Expected(fmt::format("{}[{}].function.name", place, i), "a string", name);
  }
  return OkStatus();
}

Status ReadMessage(const std::string& place, const Json& given, Json& message) {
  if (!given.is_object()) return Expected(place, "an object", given);
  const Json& role = Member(given, "role");
  if (std::find(kRoles.begin(), kRoles.end(), StringOf(role)) == kRoles.end()) {
    return Expected(place + ".role", "system, developer, user, assistant or tool", role);
  }
  for (const auto& [key, value] : MembersOf(given)) {
    if (!value.is_null() && !(value.is_array() && value.empty() && key != "content")) message[key] = value;
  }
  for (const char* key : {"name", "reasoning", "reasoning_content", "tool_call_id"}) {
    const Json& value = Member(message, key);
    if (!value.is_null() && !value.is_string()) return Expected(place + "." + key, "a string", value);
  }
  if (IsTrue(Member(message, "partial"))) {
    return FieldError(place + ".partial", "not supported; to continue a reply, send its prompt to /v1/completions");
  }
  if (message.contains("tool_calls")) RETURN_IF_ERROR(ReadCalls(place + ".tool_calls", message["tool_calls"]));
  RETURN_IF_ERROR(CheckTools(place + ".tools", Member(message, "tools")));
  return ReadContent(place + ".content", message);
}

// Moonshot's API has {"type": "enabled" or "disabled", "keep": "all"}, and its encoder takes a boolean.
Status ReadThinkingField(const Json& field, Json& thinking, Json& options) {
  if (field.is_boolean()) thinking = field;
  if (field.is_boolean() || field.is_null()) return OkStatus();
  if (!field.is_object()) return Expected("thinking", "an object", field);
  const Json& type = Member(field, "type");
  if (type != "enabled" && type != "disabled") return Expected("thinking.type", "enabled or disabled", type);
  thinking = type == "enabled";
  const Json& keep = Member(field, "keep");
  if (keep.is_null()) return OkStatus();
  if (keep != "all") return Expected("thinking.keep", "all", keep);
  options.emplace("preserve_thinking", true);
  return OkStatus();
}

Status ReadOptions(const Json& request, Json& options) {
  const Json& kwargs = Member(request, "chat_template_kwargs");
  if (!kwargs.is_object() && !kwargs.is_null()) return Expected("chat_template_kwargs", "an object", kwargs);
  if (kwargs.is_object()) options = kwargs;
  if (const Json& effort = Member(request, "reasoning_effort"); !effort.is_null()) options["reasoning_effort"] = effort;

  const Json& effort = Member(options, "reasoning_effort");
  if (!effort.is_string() && !effort.is_null()) return Expected("reasoning_effort", "a string", effort);
  Json thinking = StringOf(effort) == "none" ? Json(false) : Json();
  if (effort.is_null()) options.erase("reasoning_effort");
  RETURN_IF_ERROR(ReadThinkingField(Member(request, "thinking"), thinking, options));
  for (const char* key : {"enable_thinking", "thinking"}) {
    const Json& value = Member(kwargs, key);
    if (value.is_boolean()) {
      thinking = value;
    } else if (!value.is_null()) {
      return Expected(fmt::format("chat_template_kwargs.{}", key), "true or false", value);
    }
    options.erase(key);
  }
  if (!thinking.is_null()) {
    options["thinking"] = thinking;
    options["enable_thinking"] = thinking;
  }
  return OkStatus();
}

}  // namespace

StatusOr<Conversation> ReadConversation(const Json& request) {
  Conversation conversation;
  RETURN_IF_ERROR(ReadOptions(request, conversation.options));

  const Json& messages = Member(request, "messages");
  if (ElementsOf(messages).empty()) return Expected("messages", "a list of at least one message", messages);
  for (size_t i = 0; i < messages.size(); ++i) {
    RETURN_IF_ERROR(ReadMessage(fmt::format("messages[{}]", i), messages[i], conversation.messages.emplace_back()));
  }

  const Json& tools = Setting(request, "tools");
  RETURN_IF_ERROR(CheckTools("tools", tools));
  if (!tools.empty()) conversation.tools = tools;
  conversation.tool_choice = Setting(request, "tool_choice");
  conversation.response_format = Setting(request, "response_format");
  const Json& generate = Setting(request, "add_generation_prompt");
  if (!generate.is_boolean() && !generate.is_null())
    return Expected("add_generation_prompt", "true or false", generate);
  conversation.add_generation_prompt = generate.is_null() || IsTrue(generate);
  return conversation;
}

std::string ToolChoiceMode(const Json& choice) {
  if (choice.is_null()) return "auto";
  const Json& type = Member(choice, "type");
  if (type == "function") return "required";
  return StringOf(type == "allowed_tools" ? Member(Member(choice, "allowed_tools"), "mode") : choice);
}

std::optional<Json> ParseArguments(const Json& arguments) {
  if (arguments.is_object()) return arguments;
  const std::string& text = StringOf(arguments);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return Json::object();
  StatusOr<Json> parsed = ParseBody(text);
  if (!parsed.ok()) return std::nullopt;
  return *std::move(parsed);
}

PendingCalls::PendingCalls(const Json& message) {
  for (const Json& call : ElementsOf(Member(message, "tool_calls"))) {
    unanswered_.emplace(StringOf(Member(call, "id")), unanswered_.size());
  }
}

std::optional<size_t> PendingCalls::Answer(const Json& result) {
  const std::string& id = StringOf(Member(result, "tool_call_id"));
  const auto call = unanswered_.lower_bound(id);
  if (call == unanswered_.end() || call->first != id) return std::nullopt;
  return unanswered_.extract(call).mapped();
}

}  // namespace caravan
