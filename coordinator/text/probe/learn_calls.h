// Finds a model's call syntax in the sample calls that its template renders.
#pragma once

#include "base/status.h"
#include "coordinator/text/probe/template_sampler.h"

namespace caravan::text {

// The result is a guess until CheckRoundTrip has passed. A failure gives the reason, and calls the template "it".
StatusOr<CallSyntax> LearnCalls(const TemplateSampler& sampler, const ReasoningSyntax& reasoning);

}  // namespace caravan::text
