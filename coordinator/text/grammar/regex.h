// Regular expressions as automata.
#pragma once

#include <string_view>

#include "base/status.h"
#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

inline constexpr size_t kMaxPatternBytes = 16'384;

// The strings in which `pattern`, which is valid UTF-8, finds a match.
// A failure names the unsupported construct, or the limit that was exceeded.
StatusOr<Language> CompileRegex(std::string_view pattern, StepBudget& budget);

// Returns the strings that match all of `pattern`, which Caravan itself wrote. An invalid pattern aborts.
Language Matching(std::string_view pattern);

}  // namespace caravan::text::grammar
