// A chat template does not declare what it expects or how its model replies. This folder finds both out by rendering
// sample conversations through it, once, when the model is loaded.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/status.h"
#include "coordinator/text/chat/template_renderer.h"
#include "coordinator/text/reply/reply_compiler.h"

namespace caravan::text {

// NOLINTNEXTLINE(bugprone-exception-escape): destroying JSON allocates.
struct LearnedTemplate {
  const ReplyFormat& ReplyFormatFor(const Conversation& conversation) const;

  TemplateRenderer renderer;
  std::unique_ptr<const ReplyFormat> reply_format;
  std::map<std::string, std::unique_ptr<const ReplyFormat>> other_formats;  // by the value of the family's syntax_kwarg
};

// Fails only if the template does not parse. If its tool calls cannot be followed, ReplyFormat::DescribeCalls says why.
StatusOr<LearnedTemplate> LearnTemplate(const ModelTokens& tokens, const std::string& source,
                                        const std::map<std::string, std::string>& named_tokens);

}  // namespace caravan::text
