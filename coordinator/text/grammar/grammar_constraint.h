// A grammar as a constraint on tokens.
#pragma once

#include <memory>

#include "coordinator/constraint.h"
#include "coordinator/text/grammar/grammar.h"

namespace caravan::text::grammar {

class TokenIndex;

// Returns the constraint at the start of an output that must match `sequence`. Some output must be able to match it.
// After a stop token, every token is allowed.
std::shared_ptr<const coordinator::Constraint> Constrain(std::shared_ptr<const Grammar> grammar, RuleId sequence,
                                                         std::shared_ptr<const TokenIndex> tokens);

}  // namespace caravan::text::grammar
