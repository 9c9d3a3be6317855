// Grammar rules for the JSON values that schemas allow.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/schema.h"

namespace caravan::text::grammar {

inline constexpr int kMaxWhitespace = 128;

// How the members of an object are written: what comes before a name, the name, and the rest.
struct MemberSyntax {
  RuleId opening;
  RuleId separator;
  std::function<std::string(const std::string& name)> spell;  // a declared name
  Lexeme names;                                               // the undeclared names that can be written
  std::function<RuleId(const std::string* declared_name, ShapeId shape)> rest;
};

// `shapes` and `grammar` must outlive it.
class JsonRules {
 public:
  // Adds the rules of every shape. No rule matches a string that is not in `strings`.
  JsonRules(const Shapes& shapes, Language strings, Grammar& grammar);

  // Optional whitespace: up to two spaces, and then up to two line breaks and an indent.
  RuleId space() const { return space_; }

  RuleId Value(ShapeId shape) const { return values_[shape]; }

  // The JSON values of those variants of the shape that `wanted` chooses.
  RuleId Value(ShapeId shape, const std::function<bool(const Variant&)>& wanted);

  // The shape's strings without quotes or escapes, except those in `but`. What follows must begin with the byte
  // `closer` or with a control token.
  RuleId RawString(ShapeId shape, char closer, const Language* but = nullptr);

  // The members of an object, without braces.
  RuleId Members(const Variant& object, const MemberSyntax& syntax);

  // A rule for Rule::Other::name: those of `names` that `spellable` can spell.
  RuleId Name(const Language& names, const Lexeme& spellable);

 private:
  RuleId Write(const Variant& variant);
  RuleId Array(const Variant& array);
  Language Both(const Language& a, const Language& b);

  const Shapes& shapes_;
  Language strings_;
  Grammar& grammar_;
  StepBudget budget_{kMaxAutomatonSteps};
  RuleId space_, quote_, comma_, open_array_, close_array_, open_object_, close_object_;
  MemberSyntax members_;
  std::vector<RuleId> values_;
};

}  // namespace caravan::text::grammar
