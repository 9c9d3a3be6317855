// What a request lets a reply say: which tools it may or must call, and the format of its answer.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "coordinator/text/chat/reply_syntax.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/grammar/bounded_cache.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/schema.h"
#include "coordinator/text/tokenizer.h"

namespace caravan {

namespace grammar {
class TokenIndex;
}

inline constexpr size_t kMaxSchemaBytes = size_t{4} << 20;  // of all of a request's schemas, as compact JSON
inline constexpr size_t kRulesCacheBytes = size_t{64} << 20;

struct ReplyRules {
  struct Tool {
    std::string name;
    grammar::ShapeId arguments;
    bool strict = false;
  };

  CallSyntax syntax = CallSyntax::kNone;
  std::vector<Tool> tools;  // those that may be called
  bool must_call = false;
  bool parallel = true;
  std::optional<grammar::ShapeId> answer;
  std::string answer_field;  // names the response format if its grammar cannot be written

  grammar::Shapes shapes;
  grammar::Grammar grammar;

  // Where arguments are written without quotes: a sequence for the values of each shape that are not strings.
  std::map<grammar::ShapeId, grammar::RuleId> non_strings;
};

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

  // Sets the prompt's `constraint` and `rules`, for a conversation that has passed Validate.
  Status Constrain(const Conversation& conversation, const ReplySyntax& syntax, ChatPrompt& prompt) const;

 private:
  struct Compiled {
    std::shared_ptr<const ReplyRules> rules;
    std::shared_ptr<const Constraint> constraint;
  };

  ModelTokens tokens_;
  mutable std::once_flag indexed_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
  mutable grammar::BoundedCache<Compiled> compiled_{kRulesCacheBytes};
};

}  // namespace caravan
