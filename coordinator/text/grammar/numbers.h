// The spellings of the JSON numbers in a range.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <vector>

#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

struct NumberRange {
  struct Bound {
    const nlohmann::ordered_json* value;  // a number
    bool upper;
    bool exclusive;
  };

  bool integer = false;
  std::vector<Bound> bounds;
  std::vector<const nlohmann::ordered_json*> divisors;  // positive numbers

  bool Has(const nlohmann::ordered_json& number) const;

  // An integer has one spelling. A number has an exponent only if there are no divisors, and if all numbers with that
  // exponent are in range. Returns nullopt beyond the limits of Automaton::Combine.
  std::optional<Language> Spellings(StepBudget& budget) const;
};

}  // namespace caravan::text::grammar
