#include "coordinator/text/chat/template_renderer.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>
#include <vector>

namespace caravan::text {
namespace {

// Gives each call an assistant message of its own, which its results follow.
std::vector<ChatMessage> WithOneCallEach(std::span<const ChatMessage> messages) {
  std::vector<ChatMessage> split;
  for (size_t i = 0; i < messages.size();) {
    const ChatMessage& message = messages[i++];
    const std::vector<ToolCall>& calls = message.tool_calls;
    if (calls.size() <= 1) {
      split.push_back(message);
      continue;
    }
    std::vector<std::vector<ChatMessage>> results(calls.size());
    PendingCalls pending(calls);
    for (size_t position = 0; i < messages.size() && messages[i].role == ChatRole::kTool; ++i, ++position) {
      results[pending.Answer(messages[i]).value_or(std::min(position, calls.size() - 1))].push_back(messages[i]);
    }
    for (size_t call = 0; call < calls.size(); ++call) {
      split.push_back(call == 0 ? message : ChatMessage{.role = message.role});
      split.back().tool_calls = {calls[call]};
      std::ranges::move(results[call], std::back_inserter(split));
    }
  }
  return split;
}

bool IsSystem(const ChatMessage& message, const TemplateConventions& conventions) {
  return message.role == ChatRole::kSystem || (message.role == ChatRole::kDeveloper && !conventions.has_developer_role);
}

// Moves the content of all system messages into one at the start.
std::vector<ChatMessage> WithOneSystemMessage(std::span<const ChatMessage> messages,
                                              const TemplateConventions& conventions) {
  std::vector<ChatMessage> merged = {{.role = ChatRole::kSystem}};
  for (const ChatMessage& message : messages) {
    if (IsSystem(message, conventions)) {
      std::ranges::copy(message.content, std::back_inserter(merged.front().content));
    } else {
      merged.push_back(message);
    }
  }
  return merged;
}

}  // namespace

StatusOr<MarkedText> TemplateRenderer::Render(const Conversation& conversation, size_t max_steps) const {
  const auto has_several_calls = [](const ChatMessage& message) { return message.tool_calls.size() > 1; };
  if (conventions.one_call_per_message && std::ranges::any_of(conversation.messages, has_several_calls)) {
    Conversation split = conversation;
    split.messages = WithOneCallEach(conversation.messages);
    return Render(split, max_steps);
  }
  const auto is_system = [&](const ChatMessage& message) { return IsSystem(message, conventions); };
  if (conventions.one_system_message && !conversation.messages.empty() &&
      std::any_of(conversation.messages.begin() + 1, conversation.messages.end(), is_system)) {
    Conversation merged = conversation;
    merged.messages = WithOneSystemMessage(conversation.messages, conventions);
    return Render(merged, max_steps);
  }
  Json variables = TemplateVariables(conversation, conventions);
  if (family->prepare != nullptr) family->prepare(conversation, variables);
  // Some templates build a control token around the role.
  return program.Render({.trusted = trusted_variables, .untrusted = variables, .trusted_words = kRoleNames}, max_steps);
}

}  // namespace caravan::text
