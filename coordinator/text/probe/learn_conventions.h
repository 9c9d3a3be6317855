// Finds the shape of message that a chat template expects.
#pragma once

#include <string_view>

#include "coordinator/text/probe/template_sampler.h"

namespace caravan::text {

// Starts from the conventions of the renderer's family, and ignores those that the renderer has.
TemplateConventions LearnConventions(TemplateRenderer renderer, const ModelTokens& tokens, std::string_view source);

// Whether an assistant's tool calls reach the prompt.
bool RendersCalls(const TemplateSampler& sampler);

// Whether the template shows the model a tool's result.
bool RendersResults(const TemplateSampler& sampler);

// Whether a request's tools reach the prompt.
bool DeclaresTools(const TemplateSampler& sampler);

}  // namespace caravan::text
