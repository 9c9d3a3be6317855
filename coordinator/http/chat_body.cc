#include "coordinator/http/chat_body.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "coordinator/text/chat/reply_rules.h"

namespace caravan {
namespace {

constexpr std::array<std::string_view, 7> kEfforts = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

int Rank(std::string_view effort) { return static_cast<int>(std::ranges::find(kEfforts, effort) - kEfforts.begin()); }

// Of two that are as near, the greater.
std::string NearestEffort(const std::string& wanted, const std::vector<std::string>& known) {
  const auto distance = [&wanted](const std::string& effort) {
    return std::pair(std::abs(Rank(effort) - Rank(wanted)), -Rank(effort));
  };
  return known.empty() ? wanted : std::ranges::min(known, {}, distance);
}

void AppendParts(TextParts parts, Json& message) {
  for (std::string& part : parts) message["content"].push_back({{"type", "text"}, {"text", std::move(part)}});
}

}  // namespace

std::string UnreadablePart(std::string_view type) {
  return fmt::format("[{} left out: this model reads only text]", type);
}

void RefusePart(Fields& part, std::string_view type) {
  part.Fail({}, fmt::format("'{:.40}' is not supported, since Caravan runs only text; remove this part", type));
}

ChatBody::ChatBody(Fields& request, std::string_view messages_field, const TextModel& text)
    : text_(text), origins_{{"messages", std::string(messages_field)}} {
  constexpr const char* kKeywords = "chat_template_kwargs";
  request.Object(kKeywords);
  if (request.status().ok() && request.Find(kKeywords)) settings_[kKeywords] = *request.Find(kKeywords);
}

void ChatBody::AddMessage(const std::string& role, TextParts parts) {
  if (role == "assistant") return AppendParts(std::move(parts), AssistantMessage());
  messages_.push_back({{"role", role}, {"content", Json::array()}});
  AppendParts(std::move(parts), messages_.back());
}

void ChatBody::AddReasoning(const std::string& reasoning) {
  AssistantMessage()["reasoning_content"].get_ref<std::string&>() += reasoning;
}

void ChatBody::AddCall(const std::string& id, const std::string& name, const Json& arguments) {
  AssistantMessage()["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
}

void ChatBody::AddResult(const std::string& call_id, TextParts parts) {
  messages_.push_back({{"role", "tool"}, {"tool_call_id", call_id}, {"content", Json::array()}});
  AppendParts(std::move(parts), messages_.back());
}

void ChatBody::AddTool(Fields& tool, std::string_view schema_field, const std::string& name,
                       const std::string& description, const Json* schema) {
  if (tools_.size() == kMaxTools) return tool.Fail({}, fmt::format("there are over {} tools; send fewer", kMaxTools));
  Json function = {{"name", name}};
  if (!description.empty()) function["description"] = description;
  function["parameters"] = schema ? *schema : Json{{"type", "object"}, {"properties", Json::object()}};
  bool strict = false;
  tool.ReadBool("strict", strict);
  if (strict) function["strict"] = true;
  tools_.push_back({name, std::move(function), tool.Place(), tool.Place(schema_field)});
}

void ChatBody::RemoveTool(const std::string& name) {
  std::erase_if(tools_, [&name](const Tool& tool) { return tool.name == name; });
}

void ChatBody::SetJsonSchema(Fields& format, bool strict) {
  format.Require({"schema"});
  if (!format.status().ok()) return;
  const Json wrapper = {{"name", "response"}, {"schema", *format.Find("schema")}, {"strict", strict}};
  settings_["response_format"] = {{"type", "json_schema"}, {"json_schema", wrapper}};
  origins_["response_format"] = origins_["response_format.json_schema"] = format.Place();
}

void ChatBody::ReadEffort(Fields& fields, std::string_view name) {
  const std::string& effort = fields.String(name);
  if (effort.empty()) return;
  if (Rank(effort) == std::ssize(kEfforts)) {
    return fields.Reject(name, effort, "none, minimal, low, medium, high, xhigh or max");
  }
  if (effort == "none") SetThinking(false);
  settings_["reasoning_effort"] = NearestEffort(effort, text_.efforts);
  origins_["reasoning_effort"] = fields.Place(name);
}

bool ChatBody::EndsWithAssistant() const { return !empty() && Member(messages_.back(), "role") == "assistant"; }

StatusOr<ChatPrompt> ChatBody::Render() {
  StatusOr<ChatPrompt> prompt = text_.chat->Render(Finish());
  if (!prompt.ok()) return InClientsTerms(prompt.status());
  return prompt;
}

StatusOr<size_t> ChatBody::CountTokens() {
  const StatusOr<std::vector<TokenId>> tokens = text_.chat->Tokenize(Finish());
  if (!tokens.ok()) return InClientsTerms(tokens.status());
  return tokens->size();
}

Json& ChatBody::AssistantMessage() {
  if (!EndsWithAssistant()) {
    messages_.push_back({{"role", "assistant"}, {"reasoning_content", ""}, {"content", Json::array()}});
  }
  return messages_.back();
}

Json ChatBody::Finish() {
  Json body = std::move(settings_);
  for (Tool& tool : tools_) {
    const std::string place = fmt::format("tools[{}]", body["tools"].size());
    origins_[place] = origins_[place + ".function"] = tool.place;
    origins_[place + ".function.parameters"] = tool.schema_place;
    body["tools"].push_back({{"type", "function"}, {"function", std::move(tool.function)}});
  }
  body["messages"] = std::move(messages_);
  return body;
}

Status ChatBody::InClientsTerms(const Status& failure) const {
  const std::string field = FailedField(failure);
  // A longer place sorts after the places that it lies in.
  for (auto origin = origins_.rbegin(); origin != origins_.rend(); ++origin) {
    const auto& [ours, theirs] = *origin;
    if (!field.starts_with(ours)) continue;
    // Messages are split and joined, so their positions here mean nothing to the client.
    const std::string place = ours == "messages" ? theirs : theirs + field.substr(ours.size());
    return FieldError(place, Message(failure).substr(field.size() + 2), FailureCode(failure));
  }
  return failure;
}

Json NamedChoice(const std::string& name) { return {{"type", "function"}, {"function", {{"name", name}}}}; }

}  // namespace caravan
