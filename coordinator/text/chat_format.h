// How a conversation becomes a prompt.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "coordinator/constraint.h"
#include "coordinator/text/reply_parser.h"

namespace caravan {

struct ReplyRules;

struct ChatPrompt {
  std::vector<TokenId> tokens;
  bool in_reasoning = false;  // the prompt has opened the model's reasoning, so the output begins inside it

  // Keeps tool calls and a `response_format` valid; null if the reply is free. Replies may share it.
  std::shared_ptr<const Constraint> constraint;

  // Counts of tokens, ascending, up to which later prompts are likely to agree with this one: the ends of its turns.
  std::vector<int> turn_ends;

  std::shared_ptr<const ReplyRules> rules;  // for the parser; null if the reply may call no tool
};

// Thread-safe.
class ChatFormat {
 public:
  virtual ~ChatFormat() = default;

  // `request` is the body of a chat completion, from ParseBody. This checks and uses `messages`, `tools`,
  // `tool_choice`, `parallel_tool_calls`, `response_format`, `reasoning_effort`, `thinking`, `chat_template_kwargs` and
  // `add_generation_prompt`, and looks at no other field. Control tokens that the request spells stay plain text. A
  // wrong request is kInvalidArgument. A long conversation or a new schema takes tens of milliseconds.
  virtual StatusOr<ChatPrompt> Render(const nlohmann::ordered_json& request) const = 0;

  // Only the tokens of that prompt, for a caller that wants no reply.
  virtual StatusOr<std::vector<TokenId>> Tokenize(const nlohmann::ordered_json& request) const {
    ASSIGN_OR_RETURN(ChatPrompt prompt, Render(request));
    return std::move(prompt.tokens);
  }

  // For one reply to `prompt`. It must not outlive this format.
  virtual std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const = 0;
};

}  // namespace caravan
