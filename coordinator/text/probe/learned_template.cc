#include "coordinator/text/probe/learned_template.h"

#include <absl/strings/str_replace.h>

#include <optional>
#include <utility>

#include "coordinator/text/probe/learn_calls.h"
#include "coordinator/text/probe/learn_conventions.h"
#include "coordinator/text/probe/learn_reasoning.h"
#include "coordinator/text/probe/round_trip.h"
#include "coordinator/text/reply/kimi_k3_markup.h"
#include "coordinator/text/reply/tagged_format.h"

namespace caravan::text {
namespace {

// Some templates, such as DeepSeek-V3's, render calls but never show the model its tools. This adds them to the system
// message, with an example that the template itself rendered.
constexpr std::string_view kDeclareTools = R"(
{%- if tools -%}
  {%- set declaration = '# Tools\n\nYou can call these tools:\n\n' ~ tools | map('tojson') | join('\n') ~
                        '\n\nTo call one, write the call in exactly this form:\n\n' ~ example_call -%}
  {%- if messages[0].role == 'system' -%}
    {%- set messages = [{'role': 'system', 'content': messages[0].content ~ '\n\n' ~ declaration}] + messages[1:] -%}
  {%- else -%}
    {%- set messages = [{'role': 'system', 'content': declaration}] + messages -%}
  {%- endif -%}
{%- endif -%})";

// The prelude goes on the template's first line, so that errors keep their line numbers. It ends with an empty
// expression, which leaves the template's own leading whitespace alone.
std::string WithPrelude(std::string_view prelude, const std::string& source) {
  return absl::StrReplaceAll(std::string(prelude), {{"\n", " "}}) + "{{- '' }}" + source;
}

StatusOr<CallSyntax> LearnCheckedCalls(const TemplateSampler& sampler, const ReasoningSyntax& reasoning) {
  ASSIGN_OR_RETURN(CallSyntax calls, LearnCalls(sampler, reasoning));
  RETURN_IF_ERROR(CheckRoundTrip(sampler, reasoning, TaggedFormat(sampler.tokenizer(), reasoning, calls)));
  if (!RendersResults(sampler)) return Invalid("it does not render a tool's result");
  return calls;
}

void LearnReplyFormats(const ModelTokens& tokens, const ReasoningSyntax& reasoning, LearnedTemplate& learned) {
  const TemplateSampler sampler(learned.renderer, tokens);
  if (const std::optional<KimiK3Markers> markers = KimiK3Markers::Of(tokens.tokenizer)) {
    learned.reply_format = std::make_unique<const KimiK3ReplyFormat>(tokens.tokenizer, *markers);
    if (CheckRoundTrip(sampler, {}, *learned.reply_format).ok()) return;
  }
  const StatusOr<CallSyntax> calls = LearnCheckedCalls(sampler, reasoning);
  learned.reply_format = std::make_unique<const TaggedFormat>(tokens.tokenizer, reasoning, calls);
  if (!calls.ok()) return;
  const ModelFamily& family = *learned.renderer.family;
  for (const std::string& value : family.other_syntaxes) {
    const TemplateSampler other(learned.renderer, tokens, {{family.syntax_kwarg, value}});
    learned.other_formats[value] =
        std::make_unique<const TaggedFormat>(tokens.tokenizer, reasoning, LearnCheckedCalls(other, reasoning), *calls);
  }
}

}  // namespace

const ReplyFormat& LearnedTemplate::ReplyFormatFor(const Conversation& conversation) const {
  if (other_formats.empty()) return *reply_format;
  const auto other = other_formats.find(StringOf(Member(conversation.template_kwargs, renderer.family->syntax_kwarg)));
  return other == other_formats.end() ? *reply_format : *other->second;
}

StatusOr<LearnedTemplate> LearnTemplate(const ModelTokens& tokens, const std::string& given_source,
                                        const std::map<std::string, std::string>& named_tokens) {
  std::string source = given_source;
  LearnedTemplate learned = {{.trusted_variables = named_tokens, .family = &FindFamily(tokens.tokenizer)}};
  TemplateRenderer& renderer = learned.renderer;
  const TemplateSampler sampler(renderer, tokens);
  ASSIGN_OR_RETURN(renderer.program, jinja::Template::Parse(source));
  renderer.conventions = LearnConventions(renderer, tokens, source);

  if (!renderer.family->calls_prelude.empty() && !RendersCalls(sampler)) {
    source = WithPrelude(renderer.family->calls_prelude, source);
    ASSIGN_OR_RETURN(renderer.program, jinja::Template::Parse(source));
    renderer.conventions = LearnConventions(renderer, tokens, source);
  }

  const ReasoningSyntax reasoning = LearnReasoning(sampler, source);
  LearnReplyFormats(tokens, reasoning, learned);

  if (learned.reply_format->DescribeCalls().ok() && !DeclaresTools(sampler)) {
    const ToolCall example = {.id = "call00000", .name = "tool_name", .arguments = {{"parameter_name", "value"}}};
    const StatusOr<MarkedText> text = sampler.Calls({example}, reasoning);
    renderer.trusted_variables["example_call"] = text.ok() ? text->str() : "";
    ASSIGN_OR_RETURN(renderer.program, jinja::Template::Parse(WithPrelude(kDeclareTools, source)));
  }
  return learned;
}

}  // namespace caravan::text
