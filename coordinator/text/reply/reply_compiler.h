// Compiles a request's tools and response format into the rules of its reply, and those into a constraint on tokens.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "coordinator/text/chat_format.h"
#include "coordinator/text/grammar/bounded_cache.h"
#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

namespace grammar {
class TokenIndex;
}

inline constexpr size_t kMaxSchemaBytes = size_t{4} << 20;  // of all of a request's schemas, as compact JSON
inline constexpr size_t kRulesCacheBytes = size_t{64} << 20;

// Builds the rules of a reply, without caching them. `format` must outlive their use by a parser.
StatusOr<std::shared_ptr<const ReplyRules>> CompileReplyRules(const Conversation& conversation,
                                                              const ReplyFormat& format, ReplyStart start);

// What a format needs to know of a model's tokens. `tokenizer` must outlive the format.
struct ModelTokens {
  const Tokenizer& tokenizer;
  int size;  // the model's, which may be more than the tokenizer's
  std::vector<TokenId> stop_tokens;
};

// Thread-safe.
class ReplyCompiler {
 public:
  explicit ReplyCompiler(ModelTokens tokens) : tokens_(std::move(tokens)) {}

  // Sets the prompt's `constraint` and `rules`, for a conversation that has passed Validate. Results are cached, so
  // `format` must live as long as this object is used.
  Status Constrain(const Conversation& conversation, const ReplyFormat& format, ReplyStart start,
                   ChatPrompt& prompt) const;

 private:
  struct Compiled {
    std::shared_ptr<const ReplyRules> rules;
    std::shared_ptr<const coordinator::Constraint> constraint;
  };

  ModelTokens tokens_;
  mutable std::once_flag indexed_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
  mutable grammar::BoundedCache<Compiled> compiled_{kRulesCacheBytes};
};

}  // namespace caravan::text
