// The chat format of a checkpoint's own Jinja template.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "coordinator/text/chat/reply_rules.h"
#include "coordinator/text/chat_format.h"

namespace caravan {

struct ChatTemplate {
  std::string source;                               // empty if the checkpoint has none
  std::map<std::string, std::string> named_tokens;  // variables such as bos_token
  bool kimi_k2 = false;                             // do what Moonshot's service does before it runs the template
};

// If the template is missing or does not parse, every Render says so.
std::unique_ptr<const ChatFormat> NewTemplateFormat(const ModelTokens& tokens, const ChatTemplate& chat_template);

}  // namespace caravan
