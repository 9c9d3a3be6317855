#include "coordinator/text/probe/template_sampler.h"

#include <algorithm>
#include <utility>

namespace caravan::text {
namespace {

constexpr size_t kMaxSampleSteps = 500'000;
constexpr size_t kMaxTurnBytes = 16'384;

}  // namespace

namespace sample {

std::vector<ChatTool> Tools() {
  const auto of_type = [](const char* type) { return Json{{"type", type}, {"description", "A value."}}; };
  Json array = of_type("array");
  array["items"] = of_type("string");
  Json object = of_type("object");
  object["properties"] = {{kStringKey, of_type("string")}, {kIntegerKey, of_type("integer")}};
  const Json properties = {{kStringKey, of_type("string")},   {kOtherStringKey, of_type("string")},
                           {kIntegerKey, of_type("integer")}, {kBooleanKey, of_type("boolean")},
                           {kArrayKey, std::move(array)},     {kObjectKey, std::move(object)}};
  const Json parameters = {{"type", "object"}, {"properties", properties}, {"required", Json::array()}};
  return {{.name = kFirstTool, .description = "A tool.", .parameters = parameters},
          {.name = kSecondTool, .description = "A tool.", .parameters = parameters}};
}

std::vector<ToolCall> OneCall(const Json& arguments) {
  return {{.id = ShortCallId(0), .name = kFirstTool, .arguments = arguments}};
}

std::vector<ToolCall> TwoCalls(const Json& arguments) {
  return {OneCall(arguments)[0], {.id = ShortCallId(1), .name = kSecondTool, .arguments = arguments}};
}

ChatMessage Reply(std::string_view content, std::vector<ToolCall> calls) {
  ChatMessage reply = {.role = ChatRole::kAssistant, .tool_calls = std::move(calls)};
  if (!content.empty()) reply.content.emplace_back(TextPart{std::string(content)});
  return reply;
}

}  // namespace sample

TemplateSampler::TemplateSampler(const TemplateRenderer& renderer, const ModelTokens& tokens, Json kwargs)
    : renderer_(renderer), tokens_(tokens), kwargs_(std::move(kwargs)) {}

Conversation TemplateSampler::Ask(const ChatMessage* reply) const {
  Conversation conversation = {.messages = {{.role = ChatRole::kUser, .content = {TextPart{sample::kQuestion}}}},
                               .tools = sample::Tools(),
                               .add_generation_prompt = reply == nullptr,
                               .template_kwargs = kwargs_};
  if (reply != nullptr) conversation.messages.push_back(*reply);
  return conversation;
}

StatusOr<MarkedText> TemplateSampler::Render(const Conversation& conversation) const {
  return renderer_.Render(conversation, kMaxSampleSteps);
}

bool TemplateSampler::Shows(const Conversation& conversation, std::string_view word) const {
  const StatusOr<MarkedText> text = Render(conversation);
  return text.ok() && text->str().find(word) != std::string::npos;
}

StatusOr<MarkedText> TemplateSampler::AfterQuestion(const Conversation& conversation) const {
  const StatusOr<MarkedText> text = Render(conversation);
  if (!text.ok()) return At("it fails on a sample conversation with tools", text.status());
  const std::string_view question = sample::kQuestion;
  const size_t found = text->str().rfind(question);
  const size_t begin = found == std::string::npos ? 0 : found + question.size();
  if (text->size() - begin > kMaxTurnBytes) return Invalid("a sample turn has over {} bytes", kMaxTurnBytes);
  return text->Slice(begin, text->size());
}

StatusOr<MarkedText> TemplateSampler::GenerationPrompt(const ThinkingOptions& thinking) const {
  Conversation conversation = Ask();
  conversation.thinking = thinking;
  return AfterQuestion(conversation);
}

StatusOr<MarkedText> TemplateSampler::Turn(const ChatMessage& reply, const ThinkingOptions& thinking) const {
  Conversation conversation = Ask(&reply);
  conversation.thinking = thinking;
  return AfterQuestion(conversation);
}

StatusOr<Atoms> TemplateSampler::BeforeContent() const {
  ASSIGN_OR_RETURN(const MarkedText turn, Turn(sample::Reply(sample::kContent)));
  const size_t content = turn.str().find(sample::kContent);
  if (content == std::string::npos) return Invalid("it does not render an assistant's messages");
  return Split(std::string_view(turn.str()).substr(0, content));
}

StatusOr<MarkedText> TemplateSampler::Answer() const {
  ASSIGN_OR_RETURN(const MarkedText turn, Turn(sample::Reply(sample::kContent)));
  const size_t content = turn.str().find(sample::kContent);
  return turn.Slice(content, FindStopToken(turn.str(), content));
}

size_t TemplateSampler::FindStopToken(std::string_view text, size_t from) const {
  size_t first = text.size();
  for (const TokenId token : tokens_.stop_tokens) {
    const std::string spelling = tokenizer().Bytes(token);
    if (tokenizer().IsControl(token) && !spelling.empty()) first = std::min(first, text.find(spelling, from));
  }
  return first;
}

StatusOr<MarkedText> TemplateSampler::Calls(std::vector<ToolCall> calls, const ReasoningSyntax& reasoning) const {
  const std::string name = calls[0].name;
  ASSIGN_OR_RETURN(const MarkedText prompt, GenerationPrompt());
  ASSIGN_OR_RETURN(const Atoms before_content, BeforeContent());
  ASSIGN_OR_RETURN(const MarkedText turn, Turn(sample::Reply("", std::move(calls))));
  const std::string_view text = turn.str();
  const size_t name_at = text.find(name);
  if (name_at == std::string_view::npos) return Invalid("it does not render an assistant's tool calls");

  // The turn's header is what it has in common with the generation prompt, or with a turn without calls.
  const Atoms before_name = Split(text.substr(0, name_at));
  const size_t header =
      std::max(CommonPrefix(before_name, Split(prompt.str())), CommonPrefix(before_name, before_content));
  size_t begin = JoinAtoms(AtomSpan(before_name).first(header)).size();
  begin = std::max(begin, EndOfReasoning(text.substr(0, name_at), reasoning, tokenizer()));
  begin = text.find_first_not_of(kWhitespace, begin);
  const size_t end = FindStopToken(text, begin);
  if (end < name_at) return Invalid("it ends the assistant's turn before the calls");
  return turn.Slice(begin, end);
}

size_t EndOfReasoning(std::string_view text, const ReasoningSyntax& reasoning, const Tokenizer& tokenizer) {
  size_t end = 0;
  for (const Marker& marker : reasoning.closers) {
    const std::string closer = marker.Text(tokenizer);
    if (const size_t at = text.rfind(closer); at != std::string_view::npos) end = std::max(end, at + closer.size());
  }
  return end;
}

}  // namespace caravan::text
