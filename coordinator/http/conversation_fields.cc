#include "coordinator/http/conversation_fields.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "coordinator/text/chat/chat_request.h"

namespace caravan::http {
namespace {

constexpr std::array<std::string_view, 7> kEffortLevels = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

int Rank(std::string_view effort) {
  return static_cast<int>(std::ranges::find(kEffortLevels, effort) - kEffortLevels.begin());
}

// A tie goes to the higher level.
std::string NearestEffort(const std::string& wanted, const std::vector<std::string>& known) {
  const auto distance = [&wanted](const std::string& effort) {
    return std::pair(std::abs(Rank(effort) - Rank(wanted)), -Rank(effort));
  };
  return known.empty() ? wanted : std::ranges::min(known, {}, distance);
}

text::ChatMessage& AssistantMessage(const Fields& item, text::Conversation& conversation) {
  if (!EndsWithAssistant(conversation)) {
    conversation.messages.push_back({.role = text::ChatRole::kAssistant, .reasoning = "", .field = item.Path()});
  }
  return conversation.messages.back();
}

}  // namespace

text::TextPart OmittedPartNote(std::string_view type) {
  return {fmt::format("[{} left out: this model reads only text]", type)};
}

void RefusePart(Fields& part, std::string_view type) { part.Update(text::UnsupportedPart(part.Path(), type)); }

void AddMessage(const Fields& item, text::ChatRole role, text::MessageContent content,
                text::Conversation& conversation) {
  if (role == text::ChatRole::kAssistant) {
    std::ranges::move(content, std::back_inserter(AssistantMessage(item, conversation).content));
  } else {
    conversation.messages.push_back({.role = role, .content = std::move(content), .field = item.Path()});
  }
}

void AddReasoning(const Fields& item, std::string_view reasoning, text::Conversation& conversation) {
  AssistantMessage(item, conversation).reasoning->append(reasoning);
}

void AddToolCall(const Fields& item, text::ToolCall call, text::Conversation& conversation) {
  AssistantMessage(item, conversation).tool_calls.push_back(std::move(call));
}

void AddToolResult(const Fields& item, const std::string& call_id, text::MessageContent content,
                   text::Conversation& conversation) {
  AddMessage(item, text::ChatRole::kTool, std::move(content), conversation);
  conversation.messages.back().tool_call_id = call_id;
}

bool EndsWithAssistant(const text::Conversation& conversation) {
  return !conversation.messages.empty() && conversation.messages.back().role == text::ChatRole::kAssistant;
}

void AddTool(Fields& tool, const std::string& name, const std::string& description, std::string_view schema_field,
             const text::Json* schema, text::Conversation& conversation) {
  text::ChatTool& added = conversation.tools.emplace_back(text::ChatTool{
      .name = name,
      .parameters = schema ? *schema : text::Json{{"type", "object"}, {"properties", text::Json::object()}},
      .field = tool.Path(),
      .parameters_field = tool.Path(schema_field),
  });
  if (!description.empty()) added.description = description;
  tool.ReadBool("strict", added.strict);
  if (conversation.tools.size() > text::kMaxTools) tool.Update(text::ValidateToolCount(conversation));
}

text::ResponseFormat ReadJsonSchemaFormat(Fields& format, bool strict) {
  format.Require({"schema"});
  if (!format.status().ok()) return {};
  return {.type = text::ResponseFormat::Type::kJsonSchema,
          .schema = *format.Find("schema"),
          .strict = strict,
          .field = format.Path(),
          .schema_field = format.Path("schema")};
}

void ReadReasoningEffort(Fields& owner, const text::TextModel& text, text::ThinkingOptions& thinking) {
  const std::string& effort = owner.String("effort");
  if (effort.empty()) return;
  if (Rank(effort) == std::ssize(kEffortLevels)) {
    return owner.Reject("effort", effort, "none, minimal, low, medium, high, xhigh or max");
  }
  if (effort == "none") thinking.enabled = false;
  thinking.effort = NearestEffort(effort, text.efforts);
  thinking.effort_field = owner.Path("effort");
}

StatusOr<text::Conversation> FinishConversation(const Fields& request, text::Conversation conversation) {
  RETURN_IF_ERROR(request.status());
  RETURN_IF_ERROR(text::ReadTemplateKwargs(request.json(), conversation));
  // In these APIs, the request's own field wins over the template kwarg.
  if (conversation.thinking.keep_history) conversation.template_kwargs.erase("preserve_thinking");
  return conversation;
}

}  // namespace caravan::http
