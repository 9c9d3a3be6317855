// How a conversation becomes a prompt.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <vector>

#include "base/status.h"
#include "base/vocabulary.h"
#include "coordinator/text/reply_parser.h"

namespace caravan {

struct ChatPrompt {
  std::vector<TokenId> tokens;
  bool in_reasoning = false;  // the prompt has opened the model's reasoning, so the output begins inside it
};

// Thread-safe.
class ChatFormat {
 public:
  virtual ~ChatFormat() = default;

  // `request` is the body of a chat completion, from ParseBody. This checks and uses `messages`, `tools`,
  // `tool_choice`, `response_format`, `reasoning_effort`, `thinking`, `chat_template_kwargs` and
  // `add_generation_prompt`, and looks at no other field. Control tokens that the request spells stay plain text. A
  // wrong request is kInvalidArgument.
  virtual StatusOr<ChatPrompt> Render(const nlohmann::ordered_json& request) const = 0;

  // For one reply to `prompt`. It must not outlive this format.
  virtual std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const = 0;
};

}  // namespace caravan
