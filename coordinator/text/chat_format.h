// How a conversation becomes a prompt.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "coordinator/constraint.h"
#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/reply_parser.h"

namespace caravan::text {

struct ReplyRules;

struct ChatPrompt {
  std::vector<TokenId> tokens;
  bool in_reasoning = false;  // the prompt has opened the model's reasoning, so the output begins inside it

  // Keeps tool calls and a `response_format` valid; null if the reply is free. Replies may share it.
  std::shared_ptr<const coordinator::Constraint> constraint;

  // Counts of tokens, ascending, up to which later prompts are likely to agree with this one: the ends of its turns.
  std::vector<int> turn_ends;

  std::shared_ptr<const ReplyRules> rules;  // for the parser; null if the reply may call no tool
};

// Thread-safe.
class ChatFormat {
 public:
  virtual ~ChatFormat() = default;

  // Validates the conversation, and gives its prompt and the constraint on the reply. Control tokens that the
  // conversation spells stay plain text. A wrong conversation is kInvalidArgument. A long one, or a new schema, takes
  // tens of milliseconds.
  StatusOr<ChatPrompt> Render(const Conversation& conversation) const;

  // Gives only the tokens of that prompt. No reply follows, so what Validate asks of a reply is not checked.
  StatusOr<std::vector<TokenId>> Tokenize(const Conversation& conversation) const;

  // One line that shows how the model writes a tool call. A failure gives the reason why it cannot call tools.
  virtual StatusOr<std::string> DescribeCalls() const { return Invalid("its chat format has no tool calls"); }

  // For one reply to `prompt`. It must not outlive this format.
  virtual std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const = 0;

 protected:
  enum class Purpose { kReply, kTokensOnly };

 private:
  // With kReply, the conversation is valid and the prompt needs its `constraint` and `rules`.
  virtual StatusOr<ChatPrompt> Write(const Conversation& conversation, Purpose purpose) const = 0;
};

}  // namespace caravan::text
