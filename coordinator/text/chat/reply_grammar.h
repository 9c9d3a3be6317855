// The grammar of a whole reply, in each model's syntax.
#pragma once

#include "coordinator/text/chat/reply_rules.h"

namespace caravan {

// Writes `rules.grammar` and `rules.non_strings` from the rest, and returns the reply's sequence. A tool whose schema
// nothing satisfies is refused if it is strict, and otherwise takes any arguments.
StatusOr<grammar::RuleId> WriteReplyGrammar(const Tokenizer& tokenizer, const ReplySyntax& syntax, ReplyRules& rules);

}  // namespace caravan
