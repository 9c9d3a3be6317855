#include "coordinator/text/chat_format.h"

#include <utility>

#include "coordinator/text/chat/conversation.h"

namespace caravan::text {

StatusOr<ChatPrompt> ChatFormat::Render(const Conversation& conversation) const {
  RETURN_IF_ERROR(Validate(conversation));
  return Write(conversation, Purpose::kReply);
}

StatusOr<std::vector<TokenId>> ChatFormat::Tokenize(const Conversation& conversation) const {
  ASSIGN_OR_RETURN(ChatPrompt prompt, Write(conversation, Purpose::kTokensOnly));
  return std::move(prompt.tokens);
}

}  // namespace caravan::text
