// Finds the markers that a model puts around its reasoning.
#pragma once

#include <string_view>

#include "coordinator/text/probe/template_sampler.h"

namespace caravan::text {

// Looks at how the template renders an earlier turn's reasoning, and at how its generation prompts end. If neither
// shows a marker, one of the usual pairs counts if the template's `source` mentions it.
ReasoningSyntax LearnReasoning(const TemplateSampler& sampler, std::string_view source);

}  // namespace caravan::text
