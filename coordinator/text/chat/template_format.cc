#include "coordinator/text/chat/template_format.h"

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/k2_horizon.h"
#include "coordinator/text/chat/kimi_k2.h"
#include "coordinator/text/chat/tagged_reply.h"
#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/jinja/template.h"

namespace caravan {
namespace {

constexpr const char* kWholeArguments = R"({"x": "needle"})";
constexpr const char* kCutArguments = R"({"x": "needle)";

ChatMessage SampleAnswer() { return {.role = ChatRole::kAssistant, .content = {TextPart{"needle"}}}; }

ChatMessage SampleCall(const char* arguments) {
  return {.role = ChatRole::kAssistant, .tool_calls = {{.id = "call00001", .name = "f", .arguments = arguments}}};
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
    if (template_.ok()) conventions_ = kimi_k2_ ? LearnKimiConventions() : LearnConventions(chat_template.source);
  }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return NewTaggedReplyParser(tokenizer_, tags_, prompt);
  }

 private:
  StatusOr<ChatPrompt> Write(const Conversation& conversation, Purpose purpose) const override {
    RETURN_IF_ERROR(template_.status());
    Json variables = TemplateVariables(conversation, conventions_);
    const CallSyntax calls = calls_ == CallSyntax::kHorizonXml ? PrepareForK2Horizon(variables) : calls_;
    if (kimi_k2_) PrepareForKimiK2(conversation, variables);
    const StatusOr<MarkedText> text = Run(variables);
    if (!text.ok()) return At("the checkpoint's chat template", text.status());

    ChatPrompt prompt = {.in_reasoning = EndsWithTag(*text, tags_.openers)};
    using enum ReplySyntax::Start;
    const bool may_reason = !tags_.openers.empty() && !EndsWithTag(*text, tags_.closers);
    const ReplySyntax syntax = {calls,
                                prompt.in_reasoning ? kInReasoning
                                : may_reason        ? kMayReason
                                                    : kInContent,
                                tags_};
    if (purpose == Purpose::kReply) RETURN_IF_ERROR(compiler_.Constrain(conversation, syntax, prompt));
    ASSIGN_OR_RETURN(prompt.tokens, tokenizer_.EncodeMarked(*text));
    for (int i = 0; i < std::ssize(prompt.tokens); ++i) {
      if (std::ranges::count(stop_tokens_, prompt.tokens[i]) > 0) prompt.turn_ends.push_back(i + 1);
    }
    return prompt;
  }

  StatusOr<MarkedText> Run(const Json& variables) const {
    // Some templates build a control token around the role.
    return template_->Render({.trusted = named_tokens_, .untrusted = variables, .trusted_words = kRoleNames});
  }

  // A template does not declare its conventions, so it is tried on a question and `reply`.
  bool Shows(std::string_view needle, const ChatMessage& reply, const TemplateConventions& conventions) const {
    const ChatMessage question = {.role = ChatRole::kUser, .content = {TextPart{"?"}}};
    const StatusOr<MarkedText> text = Run(TemplateVariables({.messages = {question, reply}}, conventions));
    return text.ok() && text->str().find(needle) != std::string::npos;
  }

  // Arguments stay as the model wrote them, except for the first release's template, which would quote them again.
  TemplateConventions LearnKimiConventions() const {
    TemplateConventions conventions{.part_separator = "", .has_developer_role = true, .string_arguments = true};
    conventions.string_arguments = Shows(R"("needle")", SampleCall(kWholeArguments), conventions);
    return conventions;
  }

  TemplateConventions LearnConventions(std::string_view source) const {
    TemplateConventions conventions;
    conventions.has_developer_role =
        source.find("'developer'") != std::string_view::npos || source.find("\"developer\"") != std::string_view::npos;
    conventions.requires_reasoning = !Shows("needle", SampleAnswer(), conventions);
    for (const bool null_content_with_calls : {false, true}) {
      for (const bool string_arguments : {false, true}) {
        TemplateConventions tried = conventions;
        tried.null_content_with_calls = null_content_with_calls;
        tried.string_arguments = string_arguments;
        if (!Shows("needle", SampleCall(kWholeArguments), tried)) continue;
        tried.requires_object_arguments = !Shows("needle", SampleCall(kCutArguments), tried);
        return tried;
      }
    }
    return conventions;
  }

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  ReplyCompiler compiler_;
  StatusOr<jinja::Template> template_;
  ReasoningTags tags_;
  CallSyntax calls_;
  bool kimi_k2_;
  Json named_tokens_ = Json::object();
  TemplateConventions conventions_;
};

}  // namespace

std::unique_ptr<const ChatFormat> NewTemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template) {
  return std::make_unique<const TemplateFormat>(tokens, chat_template);
}

}  // namespace caravan
