// The syntax of regular expressions, as far as JavaScript, Python and Rust agree on it.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

// Inclusive ranges, ascending and disjoint.
using Characters = std::vector<std::pair<char32_t, char32_t>>;

struct Regex {
  enum class Kind { kCharacters, kSequence, kChoice, kRepeat, kBegin, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  Characters characters;
  std::vector<Regex> parts;
  int min = 0;  // repeats
  int max = 0;
};

// Where those languages differ on a class, such as \w, it is read so that a match is a match in each of them.
StatusOr<Regex> ParseRegex(std::string_view pattern, StepBudget& budget);

}  // namespace caravan::text::grammar
