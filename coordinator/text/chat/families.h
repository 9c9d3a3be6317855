// What Caravan knows about families of models beyond what their chat templates can tell.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/sampling.h"
#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

// Trained models do not always begin their calls as their templates do.
struct OpeningVariant {
  std::string_view rendered;  // how a template's calls begin
  std::string_view written;   // what the model may write in its place
};

struct ModelFamily {
  std::vector<std::string_view> control_tokens;  // together they identify the family, in every kind of checkpoint

  // The publisher's advice on sampling, where its checkpoints do not state it.
  SamplingParams sampling;
  std::optional<float> temperature_without_reasoning;

  std::vector<std::string> efforts;  // the values of `reasoning_effort` that it takes, ascending; empty for any

  // Probing a template starts from these conventions.
  TemplateConventions conventions;

  // Changes the template's variables as the publisher's own service does. It may be null.
  void (*prepare)(const Conversation& conversation, Json& template_variables) = nullptr;

  // Jinja that runs before a template which does not render tool calls, and writes them into the messages' content.
  std::string calls_prelude;

  // A template kwarg that chooses another call syntax, and its values other than the default.
  const char* syntax_kwarg = nullptr;
  std::vector<std::string> other_syntaxes;

  // The defaults are the habits of Qwen3-Coder, before its <function=, and of Llama 3.
  std::vector<OpeningVariant> opening_variants = {{"<tool_call>", ""}, {"{", R"({"type": "function",)"}};

  bool calls_end_reasoning = false;  // see ReasoningSyntax::ended_by_calls
};

// A model of no known family gets the defaults above.
const ModelFamily& FindFamily(const Tokenizer& tokenizer);

}  // namespace caravan::text
