// What Caravan knows about families of models beyond what their chat templates can tell.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

struct ModelFamily {
  std::string_view control_token;  // identifies the family, in every kind of checkpoint

  // The publisher's advice on sampling, where its checkpoints do not state it.
  std::optional<float> top_p;
  std::optional<float> temperature_without_reasoning;

  std::vector<std::string> efforts;  // the values of `reasoning_effort` that it takes, ascending; empty for any

  // Probing a template starts from these conventions.
  TemplateConventions conventions;

  // Changes the template's variables as the publisher's own service does. It may be null.
  void (*prepare)(const Conversation& conversation, Json& template_variables) = nullptr;

  // Jinja that runs before a template which does not render tool calls, and writes them into the messages' content.
  std::string_view calls_prelude;

  // A template kwarg that chooses another call syntax, and its values other than the default.
  const char* syntax_kwarg = nullptr;
  std::vector<std::string> other_syntaxes;

  bool may_omit_section = false;  // see CallSyntax::section_optional
};

// A model of no known family gets the defaults above.
const ModelFamily& FindFamily(const Tokenizer& tokenizer);

}  // namespace caravan::text
