// Runs a chat template on conversations, in the shape that it expects.
#pragma once

#include <cstddef>

#include "base/status.h"
#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/families.h"
#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/marked_text.h"

namespace caravan::text {

// NOLINTNEXTLINE(bugprone-exception-escape): destroying JSON allocates.
struct TemplateRenderer {
  // Thread-safe.
  StatusOr<MarkedText> Render(const Conversation& conversation, size_t max_steps = jinja::Template::kMaxSteps) const;

  jinja::Template program;
  Json trusted_variables;  // an object with bos_token and the like
  const ModelFamily* family;
  TemplateConventions conventions;
};

}  // namespace caravan::text
