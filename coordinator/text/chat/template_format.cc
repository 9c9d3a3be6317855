#include "coordinator/text/chat/template_format.h"

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/k2_horizon.h"
#include "coordinator/text/chat/kimi_k2.h"
#include "coordinator/text/chat/tagged_reply.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/python_format.h"

namespace caravan {
namespace {

// How a template wants the things that the API lets a client send in several ways.
struct Habits {
  std::string_view part_separator = "\n";
  bool knows_developer = false;
  bool needs_reasoning = false;   // on every assistant message
  bool string_arguments = false;  // a call's arguments are JSON text, and not an object
  bool only_objects = false;      // it refuses arguments that are not one, such as those of a call that was cut short
  bool null_with_calls = false;   // the content of a message that has only calls
};

constexpr const char* kAnswer = R"({"role": "assistant", "content": ["needle"]})";
constexpr const char* kCall = R"({"role": "assistant", "content": [], "tool_calls": [
    {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": "{\"x\": \"needle\"}"}}]})";
constexpr const char* kCutCall = R"({"role": "assistant", "content": [], "tool_calls": [
    {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": "{\"x\": \"needle"}}]})";

void Adapt(const Habits& habits, Json& message) {
  std::string text;
  std::string_view separator;
  for (const Json& part : Member(message, "content")) {
    text.append(std::exchange(separator, habits.part_separator)).append(StringOf(part));
  }
  const bool has_calls = message.contains("tool_calls");
  message["content"] = text.empty() && has_calls && habits.null_with_calls ? Json() : Json(std::move(text));

  if (StringOf(message["role"]) == "developer" && !habits.knows_developer) message["role"] = "system";
  if (StringOf(message["role"]) == "assistant" && !message.contains("reasoning_content") &&
      (habits.needs_reasoning || message.contains("reasoning"))) {
    message["reasoning_content"] = std::string(StringOf(Member(message, "reasoning")));
  }
  if (!has_calls) return;
  for (Json& call : message["tool_calls"]) {
    Json& arguments = call["function"]["arguments"];
    if (habits.string_arguments) {
      if (arguments.is_object()) arguments = PythonJson(arguments);
    } else if (std::optional<Json> parsed = ParseArguments(arguments)) {
      arguments = *std::move(parsed);
    } else if (habits.only_objects) {
      arguments = Json::object();
    }
  }
}

StatusOr<jinja::Template> Parse(const std::string& source) {
  if (source.empty()) return Invalid("this checkpoint has no chat template; send a raw prompt to /v1/completions");
  StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
  if (!parsed.ok()) return At("the checkpoint's chat template", parsed.status());
  return parsed;
}

// For K2-Horizon, the default one.
CallSyntax CallSyntaxOf(std::string_view source) {
  for (const CallSyntax syntax : {CallSyntax::kKimiK2, CallSyntax::kHorizonXml}) {
    if (source.find(CallTags::Of(syntax).open_calls) != std::string_view::npos) return syntax;
  }
  return CallSyntax::kNone;
}

class TemplateFormat final : public ChatFormat {
 public:
  TemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template)
      : tokenizer_(tokens.tokenizer),
        stop_tokens_(tokens.stop_tokens),
        compiler_(tokens),
        template_(Parse(chat_template.source)),
        tags_(ReasoningTags::Of(chat_template.source)),
        calls_(CallSyntaxOf(chat_template.source)),
        kimi_k2_(chat_template.kimi_k2) {
    for (const auto& [name, spelling] : chat_template.named_tokens) named_tokens_[name] = spelling;
    if (template_.ok()) habits_ = kimi_k2_ ? LearnKimiHabits() : LearnHabits(chat_template.source);
  }

  StatusOr<ChatPrompt> Render(const Json& request) const override { return Write(request, /*for_reply=*/true); }

  StatusOr<std::vector<TokenId>> Tokenize(const Json& request) const override {
    ASSIGN_OR_RETURN(ChatPrompt prompt, Write(request, /*for_reply=*/false));
    return std::move(prompt.tokens);
  }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return NewTaggedReplyParser(tokenizer_, tags_, prompt);
  }

 private:
  StatusOr<ChatPrompt> Write(const Json& request, bool for_reply) const {
    RETURN_IF_ERROR(template_.status());
    ASSIGN_OR_RETURN(Conversation conversation, ReadConversation(request));
    const CallSyntax calls = calls_ == CallSyntax::kHorizonXml ? PrepareForK2Horizon(conversation) : calls_;
    if (kimi_k2_) PrepareForKimiK2(conversation);
    const StatusOr<MarkedText> text = Run(std::move(conversation), habits_);
    if (!text.ok()) return At("the checkpoint's chat template", text.status());

    ChatPrompt prompt = {.in_reasoning = EndsWithTag(*text, tags_.openers)};
    using enum ReplySyntax::Start;
    const bool may_reason = !tags_.openers.empty() && !EndsWithTag(*text, tags_.closers);
    const ReplySyntax syntax = {calls,
                                prompt.in_reasoning ? kInReasoning
                                : may_reason        ? kMayReason
                                                    : kInContent,
                                tags_};
    if (for_reply) RETURN_IF_ERROR(compiler_.Constrain(request, syntax, prompt));
    ASSIGN_OR_RETURN(prompt.tokens, tokenizer_.EncodeMarked(*text));
    for (int i = 0; i < std::ssize(prompt.tokens); ++i) {
      if (std::ranges::count(stop_tokens_, prompt.tokens[i]) > 0) prompt.turn_ends.push_back(i + 1);
    }
    return prompt;
  }

  StatusOr<MarkedText> Run(Conversation conversation, const Habits& habits) const {
    for (Json& message : conversation.messages) Adapt(habits, message);
    Json& variables = conversation.options;
    variables["add_generation_prompt"] = conversation.add_generation_prompt;
    variables.emplace("documents", nullptr);
    variables["tools"] = std::move(conversation.tools);
    variables["messages"] = std::move(conversation.messages);
    // Some templates build a control token around the role.
    return template_->Render({.trusted = named_tokens_, .untrusted = variables, .trusted_words = kRoles});
  }

  // A template does not declare its habits, so it is tried on a question and `reply`.
  bool Shows(std::string_view needle, const char* reply, const Habits& habits) const {
    Conversation conversation;
    conversation.messages = Json::parse(fmt::format(R"([{{"role": "user", "content": ["?"]}}, {}])", reply));
    const StatusOr<MarkedText> text = Run(std::move(conversation), habits);
    return text.ok() && text->str().find(needle) != std::string::npos;
  }

  // Arguments stay as the model wrote them, except for the first release's template, which would quote them again.
  Habits LearnKimiHabits() const {
    Habits habits{.part_separator = "", .knows_developer = true, .string_arguments = true};
    habits.string_arguments = Shows(R"("needle")", kCall, habits);
    return habits;
  }

  Habits LearnHabits(std::string_view source) const {
    Habits habits;
    habits.knows_developer =
        source.find("'developer'") != std::string_view::npos || source.find("\"developer\"") != std::string_view::npos;
    habits.needs_reasoning = !Shows("needle", kAnswer, habits);
    for (const bool null_with_calls : {false, true}) {
      for (const bool string_arguments : {false, true}) {
        Habits tried = habits;
        tried.null_with_calls = null_with_calls;
        tried.string_arguments = string_arguments;
        if (!Shows("needle", kCall, tried)) continue;
        tried.only_objects = !Shows("needle", kCutCall, tried);
        return tried;
      }
    }
    return habits;
  }

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  ReplyCompiler compiler_;
  StatusOr<jinja::Template> template_;
  ReasoningTags tags_;
  CallSyntax calls_;
  bool kimi_k2_;
  Json named_tokens_ = Json::object();
  Habits habits_;
};

}  // namespace

std::unique_ptr<const ChatFormat> NewTemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template) {
  return std::make_unique<const TemplateFormat>(tokens, chat_template);
}

}  // namespace caravan
