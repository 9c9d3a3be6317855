#include "coordinator/text/probe/learn_conventions.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace caravan::text {
namespace {

using namespace sample;

bool Contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Json StringArgument() { return {{kStringKey, kValue}}; }

// Returns the turn of a reply, or "" if the template fails on it.
std::string TurnText(const TemplateSampler& sampler, const ChatMessage& reply) {
  const StatusOr<MarkedText> turn = sampler.Turn(reply);
  return turn.ok() ? turn->str() : "";
}

// Returns the length of a turn that shows its call's arguments properly: neither as a Python dict nor quoted twice.
std::optional<size_t> LengthOfCallTurn(const TemplateSampler& sampler) {
  const std::string turn = TurnText(sampler, Reply("", OneCall(StringArgument())));
  const bool garbled =
      Contains(turn, fmt::format("'{}'", kStringKey)) || Contains(turn, fmt::format("\\\"{}", kStringKey));
  return Contains(turn, kValue) && !garbled ? std::optional(turn.size()) : std::nullopt;
}

// Tries each shape of arguments and of empty content, and keeps the best. Returns false if none shows the call.
bool LearnShapeOfCalls(const TemplateSampler& sampler, TemplateConventions& conventions) {
  const bool preferred = conventions.string_arguments;
  for (const bool string_arguments : {preferred, !preferred}) {
    conventions.string_arguments = string_arguments;
    conventions.null_content_with_calls = true;
    const std::optional<size_t> with_null = LengthOfCallTurn(sampler);
    conventions.null_content_with_calls = false;
    const std::optional<size_t> with_empty = LengthOfCallTurn(sampler);
    // Some templates print null as "None", and others take "" for an answer and give it a turn of its own.
    conventions.null_content_with_calls = with_null && (!with_empty || *with_null < *with_empty);
    if (with_null || with_empty) return true;
  }
  conventions.string_arguments = preferred;
  return false;
}

// Each sample is rendered under the conventions that have been learned before it.
void LearnLimitsOfCalls(const TemplateSampler& sampler, TemplateConventions& conventions) {
  const auto shows = [&](const ChatMessage& reply, std::string_view word) {
    return Contains(TurnText(sampler, reply), word);
  };
  const std::string cut_arguments = fmt::format(R"({{"{}": "{})", kStringKey, kValue);
  conventions.requires_object_arguments = !shows(Reply("", OneCall(cut_arguments)), kValue);
  conventions.content_hides_calls = !shows(Reply(kContent, OneCall(StringArgument())), kValue);
  conventions.json_text_for_containers =
      shows(Reply("", OneCall({{kObjectKey, StringArgument()}})), fmt::format("'{}'", kStringKey));
  conventions.one_call_per_message = !shows(Reply("", TwoCalls(StringArgument())), kSecondTool);

  ChatMessage with_long_id = Reply("", OneCall(StringArgument()));
  with_long_id.tool_calls[0].id = "call_0123456789abcdefghijklmn";
  conventions.short_call_ids = !shows(with_long_id, kValue);
}

void LearnResultRole(const TemplateSampler& sampler, TemplateConventions& conventions) {
  for (const std::string_view role : {"tool", "tool_response", "ipython"}) {
    conventions.result_role = role;
    if (RendersResults(sampler)) return;
  }
  conventions.result_role = "tool";
}

// Whether the template shows all of a conversation's first messages, which have these roles.
bool ShowsInstructions(const TemplateSampler& sampler, std::initializer_list<ChatRole> roles) {
  Conversation conversation = sampler.Ask();
  conversation.tools.clear();
  if (!sampler.Render(conversation).ok()) conversation.tools = Tools();  // some templates require them
  std::vector<std::string> texts;
  for (const ChatRole role : roles) {
    texts.push_back(fmt::format("{}{}", kContent, texts.size()));
    conversation.messages.insert(conversation.messages.end() - 1, {.role = role, .content = {TextPart{texts.back()}}});
  }
  return std::ranges::all_of(texts, [&](const std::string& text) { return sampler.Shows(conversation, text); });
}

// A template that names the developer's role may still have only one place for both roles, or none for that one.
void LearnInstructions(const TemplateSampler& sampler, std::string_view source, TemplateConventions& conventions) {
  using enum ChatRole;
  if (!conventions.has_developer_role && (Contains(source, "'developer'") || Contains(source, "\"developer\""))) {
    conventions.has_developer_role = true;
    if (ShowsInstructions(sampler, {kSystem}) && !ShowsInstructions(sampler, {kSystem, kDeveloper})) {
      conventions.has_developer_role = false;
    }
  }
  conventions.one_system_message = !ShowsInstructions(sampler, {kSystem, kSystem});
}

}  // namespace

TemplateConventions LearnConventions(TemplateRenderer renderer, const ModelTokens& tokens, std::string_view source) {
  const TemplateSampler sampler(renderer, tokens);
  TemplateConventions& conventions = renderer.conventions = renderer.family->conventions;
  conventions.requires_reasoning = !Contains(TurnText(sampler, Reply(kContent)), kContent);

  Conversation with_bare_tool = sampler.Ask();
  with_bare_tool.tools = {{.name = kFirstTool}};
  conventions.requires_whole_tools = !sampler.Render(with_bare_tool).ok();

  LearnInstructions(sampler, source, conventions);

  if (LearnShapeOfCalls(sampler, conventions)) {
    LearnLimitsOfCalls(sampler, conventions);
    LearnResultRole(sampler, conventions);
  }
  return conventions;
}

bool RendersCalls(const TemplateSampler& sampler) { return LengthOfCallTurn(sampler).has_value(); }

bool RendersResults(const TemplateSampler& sampler) {
  const ChatMessage reply = Reply("", OneCall(StringArgument()));
  Conversation conversation = sampler.Ask(&reply);
  ChatMessage& result = conversation.messages.emplace_back(Reply(kContent));
  result.role = ChatRole::kTool;
  result.tool_call_id = reply.tool_calls[0].id;
  conversation.add_generation_prompt = true;
  return sampler.Shows(conversation, kContent);
}

bool DeclaresTools(const TemplateSampler& sampler) { return sampler.Shows(sampler.Ask(), kSecondTool); }

}  // namespace caravan::text
