#include "coordinator/text/tokenize_request.h"

#include "coordinator/text/chat/chat_request.h"
#include "coordinator/text/json.h"

namespace caravan::text {
namespace {

StatusOr<std::vector<TokenId>> Tokens(const TextModel& model, const Json& request) {
  const Json& prompt = Member(request, "prompt");
  if (prompt.is_null() == Member(request, "messages").is_null()) {
    return Invalid("the request must have either `prompt` or `messages`");
  }
  if (prompt.is_null()) {
    ASSIGN_OR_RETURN(const Conversation conversation, ReadChatRequest(request));
    return model.chat->Tokenize(conversation);
  }
  if (!prompt.is_string()) return Expected("prompt", "a string", prompt);
  const Json& special = Member(request, "add_special_tokens");
  if (!special.is_boolean() && !special.is_null()) return Expected("add_special_tokens", "true or false", special);
  return model.tokenizer->Encode(StringOf(prompt), {.add_bos = special.is_null() || IsTrue(special)});
}

}  // namespace

StatusOr<Json> AnswerTokenize(const TextModel& model, const Json& request) {
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, Tokens(model, request));
  return StatusOr<Json>(absl::in_place, Json{{"tokens", tokens}, {"count", tokens.size()}});
}

StatusOr<Json> AnswerDetokenize(const TextModel& model, const Json& request) {
  const Json& given = Member(request, "tokens");
  if (!given.is_array()) return Expected("tokens", "a list of token ids", given);
  std::vector<TokenId> tokens;
  for (const Json& token : given) {
    if (!token.is_number_integer() || token.get<uint64_t>() >= static_cast<uint64_t>(model.tokenizer->size())) {
      return Expected(fmt::format("tokens[{}]", tokens.size()),
                      fmt::format("a token id from 0 to {}", model.tokenizer->size() - 1), token);
    }
    tokens.push_back(token.get<TokenId>());
  }
  ASSIGN_OR_RETURN(const std::string text, model.tokenizer->Decode(tokens));
  return StatusOr<Json>(absl::in_place, Json{{"prompt", text}});
}

}  // namespace caravan::text
