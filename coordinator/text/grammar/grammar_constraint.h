// A grammar as a constraint on tokens.
#pragma once

#include <memory>

#include "coordinator/constraint.h"
#include "coordinator/text/grammar/grammar.h"

namespace caravan::grammar {

class TokenIndex;

// The start of an output that matches `sequence`, which something must. After a stop token, all is allowed.
std::shared_ptr<const Constraint> Constrain(std::shared_ptr<const Grammar> grammar, RuleId sequence,
                                            std::shared_ptr<const TokenIndex> tokens);

}  // namespace caravan::grammar
