// The grammar of arguments that are written in tags instead of JSON.
#pragma once

#include <memory>

#include "coordinator/text/grammar/json_rules.h"
#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/reply/reply_syntax.h"

namespace caravan::text {

class ArgumentRules {
 public:
  virtual ~ArgumentRules() = default;

  // Says how to write the arguments of a tool whose parameters have this shape. The result refers to this object.
  virtual grammar::MemberSyntax SyntaxOf(grammar::ShapeId parameters) = 0;
};

// The rules are added to `rules.grammar`. All four arguments must outlive the result.
std::unique_ptr<ArgumentRules> NewArgumentRules(const CallSyntax& syntax, const Tokenizer& tokenizer,
                                                grammar::JsonRules& json, ReplyRules& rules);

}  // namespace caravan::text
