// The check that a reply format really is the one that a template writes.
#pragma once

#include "base/status.h"
#include "coordinator/text/probe/template_sampler.h"
#include "coordinator/text/reply/reply_format.h"

namespace caravan::text {

// Renders sample calls with values of each type. Passes only if the format's grammar accepts each sample, and its
// parser gives the same calls back. The grammar must also accept a plain answer.
// A failure gives the reason, and calls the template "it".
Status CheckRoundTrip(const TemplateSampler& sampler, const ReasoningSyntax& reasoning, const ReplyFormat& format);

}  // namespace caravan::text
