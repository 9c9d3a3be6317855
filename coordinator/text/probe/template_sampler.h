// Renders sample turns through a chat template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "coordinator/text/chat/template_renderer.h"
#include "coordinator/text/probe/atoms.h"
#include "coordinator/text/reply/reply_compiler.h"
#include "coordinator/text/reply/reply_syntax.h"

namespace caravan::text {

// The words of the samples. No template contains them, so each can be found in what a template renders.
namespace sample {

inline constexpr const char* kQuestion = "zq_question";
inline constexpr const char* kReasoning = "zq_reasoning";
inline constexpr const char* kContent = "zq_content";
inline constexpr const char* kFirstTool = "zq_first";
inline constexpr const char* kSecondTool = "zq_second";
inline constexpr const char* kValue = "zq_value";

// Both tools have these parameters. The keys are in alphabetical order, since some templates sort them.
inline constexpr const char* kStringKey = "zq_a";
inline constexpr const char* kOtherStringKey = "zq_b";
inline constexpr const char* kIntegerKey = "zq_c";
inline constexpr const char* kBooleanKey = "zq_d";
inline constexpr const char* kArrayKey = "zq_e";   // of strings
inline constexpr const char* kObjectKey = "zq_f";  // with the string and the integer parameter

std::vector<ChatTool> Tools();

// A call to the first tool, or one to each.
std::vector<ToolCall> OneCall(const Json& arguments);
std::vector<ToolCall> TwoCalls(const Json& arguments);

// An assistant's message. Its content may be empty.
ChatMessage Reply(std::string_view content, std::vector<ToolCall> calls = {});

}  // namespace sample

// NOLINTNEXTLINE(bugprone-exception-escape): destroying JSON allocates.
class TemplateSampler {
 public:
  // `renderer` and `tokens` must outlive the sampler. `kwargs` are given to the template in every sample.
  TemplateSampler(const TemplateRenderer& renderer, const ModelTokens& tokens, Json kwargs = Json::object());

  const Tokenizer& tokenizer() const { return tokens_.tokenizer; }
  const TemplateRenderer& renderer() const { return renderer_; }
  const ModelTokens& tokens() const { return tokens_; }
  Atoms Split(std::string_view text) const { return SplitIntoAtoms(text, tokenizer()); }

  // A conversation with the sample question and tools, and then `reply` if that is not null.
  Conversation Ask(const ChatMessage* reply = nullptr) const;

  // Renders a conversation with a small step budget, since a model is not loaded until all its samples are done.
  StatusOr<MarkedText> Render(const Conversation& conversation) const;

  // Whether the conversation renders, and its text contains `word`.
  bool Shows(const Conversation& conversation, std::string_view word) const;

  // These return what the template writes after the question.
  StatusOr<MarkedText> GenerationPrompt(const ThinkingOptions& thinking = {}) const;
  StatusOr<MarkedText> Turn(const ChatMessage& reply, const ThinkingOptions& thinking = {}) const;

  // Returns what comes between the question and a plain answer's content.
  StatusOr<Atoms> BeforeContent() const;

  // Returns a plain answer, from its content to the token that ends it.
  StatusOr<MarkedText> Answer() const;

  // Returns the calls of a reply as the model would generate them: without the turn's header, its empty reasoning, and
  // the token that ends it.
  StatusOr<MarkedText> Calls(std::vector<ToolCall> calls, const ReasoningSyntax& reasoning) const;

 private:
  StatusOr<MarkedText> AfterQuestion(const Conversation& conversation) const;
  size_t FindStopToken(std::string_view text, size_t from) const;

  const TemplateRenderer& renderer_;
  const ModelTokens& tokens_;
  Json kwargs_;
};

// Returns the position just after the last of the reasoning's closers in `text`, or 0.
size_t EndOfReasoning(std::string_view text, const ReasoningSyntax& reasoning, const Tokenizer& tokenizer);

}  // namespace caravan::text
