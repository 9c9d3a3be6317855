// The chat format of a Jinja template.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "coordinator/text/chat_format.h"
#include "coordinator/text/reply/reply_compiler.h"

namespace caravan::text {

struct ChatTemplate {
  std::string source;                               // empty if the checkpoint has none
  std::string name;                                 // what errors call it
  std::map<std::string, std::string> named_tokens;  // variables such as bos_token
};

// Probes the template for the shape of message that it expects, and for how the model marks reasoning and tool calls.
// If the template is missing or does not parse, every Render says so.
std::unique_ptr<const ChatFormat> NewTemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template);

}  // namespace caravan::text
