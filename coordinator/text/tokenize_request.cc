#include "coordinator/text/tokenize_request.h"

#include "coordinator/text/json.h"

namespace caravan {
namespace {

StatusOr<std::vector<TokenId>> Tokens(const TextModel& model, const Json& request) {
  const Json& prompt = Member(request, "prompt");
  if (prompt.is_null() == Member(request, "messages").is_null()) {
    return Invalid("the request must have either `prompt` or `messages`");
  }
  if (prompt.is_null()) {
    ASSIGN_OR_RETURN(ChatPrompt chat, model.chat->Render(request));
    return std::move(chat.tokens);
  }
  if (!prompt.is_string()) return Invalid("prompt: expected a string, but its type is {}", prompt.type_name());
  const Json& special = Member(request, "add_special_tokens");
  if (!special.is_boolean() && !special.is_null()) return Invalid("add_special_tokens: expected true or false");
  return model.tokenizer->Encode(StringOf(prompt), {.add_bos = special.is_null() || IsTrue(special)});
}

}  // namespace

StatusOr<Json> AnswerTokenize(const TextModel& model, const Json& request) {
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, Tokens(model, request));
  return StatusOr<Json>(absl::in_place, Json{{"tokens", tokens}, {"count", tokens.size()}});
}

StatusOr<Json> AnswerDetokenize(const TextModel& model, const Json& request) {
  const Json& given = Member(request, "tokens");
  if (!given.is_array()) return Invalid("tokens: expected a list of token ids");
  std::vector<TokenId> tokens;
  for (const Json& token : given) {
    if (!token.is_number_integer() || token.get<uint64_t>() >= static_cast<uint64_t>(model.tokenizer->size())) {
      return Invalid("tokens[{}]: expected a token id from 0 to {}", tokens.size(), model.tokenizer->size() - 1);
    }
    tokens.push_back(token.get<TokenId>());
  }
  ASSIGN_OR_RETURN(const std::string text, model.tokenizer->Decode(tokens));
  return StatusOr<Json>(absl::in_place, Json{{"prompt", text}});
}

}  // namespace caravan
