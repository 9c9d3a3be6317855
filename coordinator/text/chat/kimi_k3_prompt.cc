#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/kimi_k3.h"
#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/python_format.h"

namespace caravan::text {
namespace {

// The fixed texts that the model was trained on.
constexpr std::string_view kTools = "# Tools\nHere are the available tools, described in JSONSchema.\n\n";
constexpr std::string_view kMoreTools =
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n";
constexpr std::string_view kReasoningEffort =
    "`thinking_effort` guides on how much to think in your thinking channel (not including the response channel), "
    "supported values include `low`, `medium`, `high`, and `max`.\n"
    "Now the system is invoked with `thinking_effort={}`.";
constexpr std::string_view kToolChoice =
    "The system is invoked with `tool_choice={}`.\nYou MUST {} in the next message.";
constexpr std::string_view kResponseFormat =
    "The system is invoked with `response_format={}`.\n"
    "Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting.{}";
constexpr std::string_view kSchema = "\nThe JSON data must match the following schema:\n";

std::string WithJson(std::string_view preamble, const Json& value) {
  return fmt::format("{}```json\n{}\n```", preamble, PythonJson(value, kCompactSortedJson));
}

// The level of reasoning effort, or "" if the prompt is to have no note on it.
StatusOr<std::string> ReasoningEffort(const Conversation& conversation) {
  const bool in_kwargs = conversation.template_kwargs.contains("thinking_effort");
  const Json given =
      in_kwargs ? conversation.template_kwargs["thinking_effort"] : Json(conversation.thinking.effort.value_or("max"));
  const std::string& effort = StringOf(given);
  if (given.is_null() || effort == "low" || effort == "high" || effort == "max") return effort;
  return Expected(in_kwargs ? "chat_template_kwargs.thinking_effort" : conversation.thinking.effort_field,
                  "low, high or max for Kimi K3", given);
}

// Each name, value and part of content is tokenized by itself, as plain text.
class PromptWriter {
 public:
  PromptWriter(const Tokenizer& tokenizer, const KimiK3Markers& markers, bool thinking)
      : tokenizer_(tokenizer), markers_(markers), thinking_(thinking) {}

  StatusOr<ChatPrompt> Write(const Conversation& conversation) {
    if (!conversation.tools.empty()) Note("tool-declare", WithJson(kTools, ToolsJson(conversation.tools)));
    if (thinking_) {
      ASSIGN_OR_RETURN(const std::string effort, ReasoningEffort(conversation));
      if (!effort.empty()) Note("thinking-effort", fmt::format(kReasoningEffort, effort));
    }
    RETURN_IF_ERROR(Messages(conversation.messages));
    // The notes below do not count as turns, since the next prompt has new messages in their place.
    std::vector<int> turn_ends = turn_ends_;
    ToolChoiceNote(conversation.tool_choice);
    ResponseFormatNote(conversation.response_format);
    if (conversation.add_generation_prompt) {
      Open("message", {{"role", "assistant"}});
      Open(thinking_ ? "think" : "response");
    }
    RETURN_IF_ERROR(status_);
    return ChatPrompt{.tokens = std::move(tokens_),
                      .in_reasoning = conversation.add_generation_prompt && thinking_,
                      .turn_ends = std::move(turn_ends)};
  }

 private:
  using Attributes = std::vector<std::pair<std::string_view, std::string>>;

  void Text(std::string_view text) {
    const StatusOr<std::vector<TokenId>> tokens = tokenizer_.Encode(text, {.control_tokens = false});
    status_.Update(tokens.status());
    if (tokens.ok()) tokens_.insert(tokens_.end(), tokens->begin(), tokens->end());
  }

  // Like Text, but cached: a long conversation repeats the same few tag names and attributes thousands of times.
  void Word(std::string_view word) {
    const auto [entry, added] = words_.try_emplace(std::string(word));
    if (!added) return void(tokens_.insert(tokens_.end(), entry->second.begin(), entry->second.end()));
    const auto before = std::ssize(tokens_);
    Text(word);
    entry->second.assign(tokens_.begin() + before, tokens_.end());
  }

  void Tag(TokenId marker, std::string_view name, const Attributes& attributes) {
    tokens_.push_back(marker);
    Word(name);
    for (const auto& [key, value] : attributes) {
      Word(fmt::format(" {}", key));
      Word("=\"");
      Word(EscapeAttribute(value));
      Word("\"");
    }
    tokens_.push_back(markers_.separator);
  }

  void Open(std::string_view name, const Attributes& attributes = {}) { Tag(markers_.open, name, attributes); }
  void Close(std::string_view name) { Tag(markers_.close, name, {}); }

  void Element(std::string_view name, const Attributes& attributes, std::string_view text) {
    Open(name, attributes);
    Text(text);
    Close(name);
  }

  void Content(const ChatMessage& message) {
    for (const ContentPart& part : message.content) std::visit([this](const TextPart& text) { Text(text.text); }, part);
  }

  void EndMessage() {
    Close("message");
    tokens_.push_back(markers_.end_of_message);
    turn_ends_.push_back(static_cast<int>(tokens_.size()));
  }

  // A note is a system message that the format adds, such as the list of tools.
  void Note(const char* type, std::string_view text) {
    Open("message", {{"role", "system"}, {"type", type}});
    Text(text);
    EndMessage();
  }

  Status Messages(std::span<const ChatMessage> messages) {
    const std::vector<ToolCall> no_calls;
    const std::vector<ToolCall>* calls = &no_calls;  // of the latest assistant message
    size_t answered = 0;
    for (size_t i = 0, end = 0; i < messages.size(); i = end) {
      while (end < messages.size() && messages[end].role == ChatRole::kTool) ++end;
      if (end > i) {
        RETURN_IF_ERROR(Results(messages.subspan(i, end - i), *calls, answered));
        continue;
      }
      Turn(messages[end++]);
      if (messages[i].role == ChatRole::kAssistant) {
        calls = &messages[i].tool_calls;
        answered = 0;
      }
    }
    return OkStatus();
  }

  void Turn(const ChatMessage& message) {
    const ChatRole role = message.role == ChatRole::kDeveloper ? ChatRole::kSystem : message.role;
    if (role == ChatRole::kSystem && !message.tools.empty()) {
      return Note("tool-declare", WithJson(kMoreTools, ToolsJson(message.tools)));
    }
    Attributes attributes = {{"role", std::string(RoleName(role))}};
    if (message.name && !message.name->empty()) attributes.emplace_back("name", *message.name);
    Open("message", attributes);
    role == ChatRole::kAssistant ? Reply(message) : Content(message);
    EndMessage();
  }

  void Reply(const ChatMessage& message) {
    if (thinking_) {
      const bool blank = !message.reasoning || message.reasoning->find_first_not_of(" \t\n\v\f\r") == std::string::npos;
      Element("think", {}, blank ? std::string_view() : *message.reasoning);
    }
    Open("response");
    Content(message);
    Close("response");
    if (message.tool_calls.empty()) return;
    Open("tools");
    int index = 0;
    for (const ToolCall& call : message.tool_calls) {
      Open("call", {{"tool", call.name}, {"index", std::to_string(++index)}});
      Arguments(call.arguments);
      Close("call");
    }
    Close("tools");
  }

  void Arguments(const Json& given) {
    const std::optional<Json> arguments = ParseArguments(given);
    if (!arguments) return Element("json", {{"type", "object"}}, StringOf(given));
    for (const auto& [key, value] : MembersOf(*arguments)) {
      Element("argument", {{"key", key}, {"type", value.type_name()}},
              value.is_string() ? StringOf(value) : PythonJson(value));
    }
  }

  // The model never sees a call's id, so a run of results is put in the order of the calls if every id is known.
  Status Results(std::span<const ChatMessage> results, const std::vector<ToolCall>& calls, size_t& answered) {
    PendingCalls pending(calls);
    std::map<size_t, const ChatMessage*> by_call;
    for (const ChatMessage& result : results) {
      const std::optional<size_t> call = result.tool_call_id ? pending.Answer(result) : std::nullopt;
      if (call) by_call[*call] = &result;
    }
    const auto write = [&](const ChatMessage& result, const std::string& tool) {
      Open("message", {{"role", "tool"}, {"tool", tool}, {"index", std::to_string(++answered)}});
      Content(result);
      EndMessage();
    };
    if (by_call.size() == results.size()) {
      for (const auto& [call, result] : by_call) write(*result, calls[call].name);
      return OkStatus();
    }
    for (const ChatMessage& result : results) {
      // Moonshot's tokenizer also takes the tool's name from a field `tool`.
      std::string tool = result.extra.contains("tool") ? StringOf(result.extra["tool"]) : result.name.value_or("");
      if (tool.empty() && answered < calls.size()) tool = calls[answered].name;
      if (tool.empty()) return FieldError(result.field, "a tool result answers no call; give it the id of its call");
      write(result, tool);
    }
    return OkStatus();
  }

  void ToolChoiceNote(const ToolChoice& choice) {
    if (choice.requires_call()) Note("tool-choice", fmt::format(kToolChoice, "required", "call tools"));
    if (choice.mode == ToolChoice::Mode::kNone) {
      Note("tool-choice", fmt::format(kToolChoice, "none", "NOT call any tools"));
    }
  }

  void ResponseFormatNote(const ResponseFormat& format) {
    switch (format.type) {
      case ResponseFormat::Type::kText:
        return;
      case ResponseFormat::Type::kJsonObject:
        return Note("response-format", fmt::format(kResponseFormat, "json_object", ""));
      case ResponseFormat::Type::kJsonSchema:
        return Note("response-format", fmt::format(kResponseFormat, "json_schema", WithJson(kSchema, format.schema)));
    }
  }

  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
  bool thinking_;
  std::vector<TokenId> tokens_;
  std::vector<int> turn_ends_;
  absl::flat_hash_map<std::string, std::vector<TokenId>> words_;
  Status status_;  // the first failure to encode
};

class KimiK3Format final : public ChatFormat {
 public:
  KimiK3Format(const ModelTokens& tokens, const KimiK3Markers& markers)
      : tokenizer_(tokens.tokenizer), markers_(markers), reply_format_(tokens.tokenizer, markers), compiler_(tokens) {}

  StatusOr<std::string> DescribeCalls() const override { return reply_format_.DescribeCalls(); }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return reply_format_.NewParser(prompt.in_reasoning, prompt.rules);
  }

 private:
  StatusOr<ChatPrompt> Write(const Conversation& conversation, Purpose purpose) const override {
    const bool thinking = conversation.thinking.enabled.value_or(true);
    ASSIGN_OR_RETURN(ChatPrompt prompt, PromptWriter(tokenizer_, markers_, thinking).Write(conversation));
    if (purpose == Purpose::kTokensOnly) return prompt;
    const auto start = prompt.in_reasoning ? ReplyStart::kInReasoning : ReplyStart::kInContent;
    RETURN_IF_ERROR(compiler_.Constrain(conversation, reply_format_, start, prompt));
    return prompt;
  }

  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
  KimiK3ReplyFormat reply_format_;
  ReplyCompiler compiler_;
};

}  // namespace

std::unique_ptr<const ChatFormat> NewKimiK3Format(const ModelTokens& tokens, const KimiK3Markers& markers) {
  return std::make_unique<const KimiK3Format>(tokens, markers);
}

}  // namespace caravan::text
