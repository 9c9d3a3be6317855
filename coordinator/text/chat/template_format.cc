#include "coordinator/text/chat/template_format.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/probe/learned_template.h"

namespace caravan::text {
namespace {

class TemplateFormat final : public ChatFormat {
 public:
  TemplateFormat(const ModelTokens& tokens, std::string name, LearnedTemplate learned)
      : tokens_(tokens), compiler_(tokens), name_(std::move(name)), learned_(std::move(learned)) {}

  StatusOr<std::string> DescribeCalls() const override {
    const StatusOr<std::string> syntax = learned_.reply_format->DescribeCalls();
    return syntax.ok() ? syntax : At(name_, syntax.status());
  }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    const ReplyFormat& format = prompt.rules ? *prompt.rules->format : *learned_.reply_format;
    return format.NewParser(prompt.in_reasoning, prompt.rules);
  }

 private:
  StatusOr<ChatPrompt> Write(const Conversation& conversation, Purpose purpose) const override {
    const StatusOr<MarkedText> text = learned_.renderer.Render(conversation);
    if (!text.ok()) return At(name_, text.status());

    const ReplyFormat& format = learned_.ReplyFormatFor(conversation);
    const ReplyStart start = format.StartAfter(*text);
    ChatPrompt prompt = {.in_reasoning = start == ReplyStart::kInReasoning};
    if (purpose == Purpose::kReply) RETURN_IF_ERROR(compiler_.Constrain(conversation, format, start, prompt));
    ASSIGN_OR_RETURN(prompt.tokens, tokens_.tokenizer.EncodeMarked(*text));
    for (int i = 0; i < std::ssize(prompt.tokens); ++i) {
      if (std::ranges::count(tokens_.stop_tokens, prompt.tokens[i]) > 0) prompt.turn_ends.push_back(i + 1);
    }
    return prompt;
  }

  ModelTokens tokens_;
  ReplyCompiler compiler_;
  std::string name_;
  LearnedTemplate learned_;
};

// Stands in for a template that is missing or does not parse, so that raw prompts still work.
class UnusableFormat final : public ChatFormat {
 public:
  UnusableFormat(const Tokenizer& tokenizer, Status problem) : tokenizer_(tokenizer), problem_(std::move(problem)) {}

  StatusOr<std::string> DescribeCalls() const override { return problem_; }
  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& /*prompt*/) const override {
    return NewPlainTextParser(tokenizer_);
  }

 private:
  StatusOr<ChatPrompt> Write(const Conversation& /*conversation*/, Purpose /*purpose*/) const override {
    return problem_;
  }

  const Tokenizer& tokenizer_;
  Status problem_;
};

}  // namespace

std::unique_ptr<const ChatFormat> NewTemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template) {
  if (chat_template.source.empty()) {
    return std::make_unique<const UnusableFormat>(
        tokens.tokenizer, Invalid("this checkpoint has no chat template; give the cluster a chat_template, or send a "
                                  "raw prompt to /v1/completions"));
  }
  StatusOr<LearnedTemplate> learned = LearnTemplate(tokens, chat_template.source, chat_template.named_tokens);
  if (!learned.ok())
    return std::make_unique<const UnusableFormat>(tokens.tokenizer, At(chat_template.name, learned.status()));
  return std::make_unique<const TemplateFormat>(tokens, chat_template.name, *std::move(learned));
}

}  // namespace caravan::text
