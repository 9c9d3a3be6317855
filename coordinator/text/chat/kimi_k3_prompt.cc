#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <span>

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/kimi_k3.h"
#include "coordinator/text/python_format.h"

namespace caravan {
namespace {

// The fixed texts that the model was trained on.
constexpr std::string_view kTools = "# Tools\nHere are the available tools, described in JSONSchema.\n\n";
constexpr std::string_view kMoreTools =
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n";
constexpr std::string_view kEffort =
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

const std::string& FunctionName(const Json& call) { return StringOf(Member(Member(call, "function"), "name")); }

// Empty when the note is to be left out.
StatusOr<std::string> Effort(const Json& options) {
  const char* key = options.contains("thinking_effort") ? "thinking_effort" : "reasoning_effort";
  if (!options.contains(key)) return "max";
  const Json& given = Member(options, key);
  const std::string& effort = StringOf(given);
  if (given.is_null() || effort == "low" || effort == "high" || effort == "max") return effort;
  return Expected(key, "low, high or max for Kimi K3", given);
}

// Each name, value and part of content is tokenized by itself, as plain text.
class PromptWriter {
 public:
  PromptWriter(const Tokenizer& tokenizer, const KimiK3Markers& markers, bool thinking)
      : tokenizer_(tokenizer), markers_(markers), thinking_(thinking) {}

  StatusOr<ChatPrompt> Write(const Conversation& conversation) {
    if (!conversation.tools.is_null()) Note("tool-declare", WithJson(kTools, conversation.tools));
    if (thinking_) {
      ASSIGN_OR_RETURN(const std::string effort, Effort(conversation.options));
      if (!effort.empty()) Note("thinking-effort", fmt::format(kEffort, effort));
    }
    RETURN_IF_ERROR(Messages(ElementsOf(conversation.messages)));
    std::vector<int> turn_ends = turn_ends_;  // the next prompt has its messages in place of the notes that follow
    Constraints(ToolChoiceMode(conversation.tool_choice), conversation.response_format);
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

  // A long conversation has the same few thousands of times.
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

  void Content(const Json& message) {
    for (const Json& part : Member(message, "content")) Text(StringOf(part));
  }

  void EndMessage() {
    Close("message");
    tokens_.push_back(markers_.end_of_message);
    turn_ends_.push_back(static_cast<int>(tokens_.size()));
  }

  void Note(const char* type, std::string_view text) {
    Open("message", {{"role", "system"}, {"type", type}});
    Text(text);
    EndMessage();
  }

  Status Messages(std::span<const Json> messages) {
    const auto role = [&](size_t i) { return StringOf(Member(messages[i], "role")); };
    const Json nobody;
    const Json* caller = &nobody;
    size_t answered = 0;
    for (size_t i = 0, end = 0; i < messages.size(); i = end) {
      while (end < messages.size() && role(end) == "tool") ++end;
      if (end > i) {
        RETURN_IF_ERROR(At(fmt::format("messages[{}]", i), Results(messages.subspan(i, end - i), *caller, answered)));
        continue;
      }
      Turn(messages[end++], role(i) == "developer" ? "system" : role(i));
      if (role(i) == "assistant") {
        caller = &messages[i];
        answered = 0;
      }
    }
    return OkStatus();
  }

  void Turn(const Json& message, const std::string& role) {
    if (role == "system" && message.contains("tools")) {
      return Note("tool-declare", WithJson(kMoreTools, Member(message, "tools")));
    }
    Attributes attributes = {{"role", role}};
    if (const std::string& name = StringOf(Member(message, "name")); !name.empty())
      attributes.emplace_back("name", name);
    Open("message", attributes);
    role == "assistant" ? Reply(message) : Content(message);
    EndMessage();
  }

  void Reply(const Json& message) {
    if (thinking_) {
      const std::string& first = StringOf(Member(message, "reasoning_content"));
      const std::string& reasoning = first.empty() ? StringOf(Member(message, "reasoning")) : first;
      const bool blank = reasoning.find_first_not_of(" \t\n\v\f\r") == std::string::npos;
      Element("think", {}, blank ? std::string_view() : reasoning);
    }
    Open("response");
    Content(message);
    Close("response");
    if (!message.contains("tool_calls")) return;
    Open("tools");
    int index = 0;
    for (const Json& call : Member(message, "tool_calls")) {
      Open("call", {{"tool", FunctionName(call)}, {"index", std::to_string(++index)}});
      Arguments(Member(Member(call, "function"), "arguments"));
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
  Status Results(std::span<const Json> results, const Json& caller, size_t& answered) {
    const auto& calls = ElementsOf(Member(caller, "tool_calls"));
    PendingCalls pending(caller);
    std::map<size_t, const Json*> by_call;
    for (const Json& result : results) {
      const std::optional<size_t> call = result.contains("tool_call_id") ? pending.Answer(result) : std::nullopt;
      if (call) by_call[*call] = &result;
    }
    const auto write = [&](const Json& result, const std::string& tool) {
      Open("message", {{"role", "tool"}, {"tool", tool}, {"index", std::to_string(++answered)}});
      Content(result);
      EndMessage();
    };
    if (by_call.size() == results.size()) {
      for (const auto& [call, result] : by_call) write(*result, FunctionName(calls[call]));
      return OkStatus();
    }
    for (const Json& result : results) {
      std::string tool = StringOf(Member(result, result.contains("tool") ? "tool" : "name"));
      if (tool.empty() && answered < calls.size()) tool = FunctionName(calls[answered]);
      if (tool.empty()) return Invalid("a tool result answers no call; give it the call's tool_call_id, or a name");
      write(result, tool);
    }
    return OkStatus();
  }

  void Constraints(const std::string& tool_choice, const Json& response_format) {
    if (tool_choice == "required" || tool_choice == "none") {
      Note("tool-choice",
           fmt::format(kToolChoice, tool_choice, tool_choice == "none" ? "NOT call any tools" : "call tools"));
    }
    const std::string& type = StringOf(Member(response_format, "type"));
    const Json& wrapper = Member(response_format, "json_schema");
    const Json& schema = wrapper.contains("schema") ? Member(wrapper, "schema") : wrapper;
    if (type == "json_object" || type == "json_schema") {
      Note("response-format",
           fmt::format(kResponseFormat, type, type == "json_schema" ? WithJson(kSchema, schema) : ""));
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
      : tokenizer_(tokens.tokenizer), markers_(markers), compiler_(tokens) {}

  StatusOr<ChatPrompt> Render(const Json& request) const override { return Write(request, /*for_reply=*/true); }

  StatusOr<std::vector<TokenId>> Tokenize(const Json& request) const override {
    ASSIGN_OR_RETURN(ChatPrompt prompt, Write(request, /*for_reply=*/false));
    return std::move(prompt.tokens);
  }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return NewKimiK3Parser(tokenizer_, markers_, prompt);
  }

 private:
  StatusOr<ChatPrompt> Write(const Json& request, bool for_reply) const {
    ASSIGN_OR_RETURN(const Conversation conversation, ReadConversation(request));
    const Json& thinking = Member(conversation.options, "thinking");
    ASSIGN_OR_RETURN(ChatPrompt prompt,
                     PromptWriter(tokenizer_, markers_, thinking.is_null() || IsTrue(thinking)).Write(conversation));
    const auto start = prompt.in_reasoning ? ReplySyntax::Start::kInReasoning : ReplySyntax::Start::kInContent;
    if (for_reply) RETURN_IF_ERROR(compiler_.Constrain(request, {CallSyntax::kKimiK3, start}, prompt));
    return prompt;
  }

  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
  ReplyCompiler compiler_;
};

}  // namespace

std::string EscapeAttribute(const std::string& value) {
  return absl::StrReplaceAll(value, {{"&", "&amp;"}, {"\"", "&quot;"}});
}

std::optional<KimiK3Markers> KimiK3Markers::Of(const Tokenizer& tokenizer) {
  const std::optional<TokenId> open = tokenizer.FindControl("<|open|>");
  const std::optional<TokenId> close = tokenizer.FindControl("<|close|>");
  const std::optional<TokenId> separator = tokenizer.FindControl("<|sep|>");
  const std::optional<TokenId> end = tokenizer.FindControl("<|end_of_msg|>");
  if (!open || !close || !separator || !end) return std::nullopt;
  return KimiK3Markers{*open, *close, *separator, *end};
}

std::unique_ptr<const ChatFormat> NewKimiK3Format(const ModelTokens& tokens, const KimiK3Markers& markers) {
  return std::make_unique<const KimiK3Format>(tokens, markers);
}

}  // namespace caravan
