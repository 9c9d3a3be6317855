// The rules for writing the values of shapes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/schema.h"

namespace caravan::grammar {

inline constexpr int kMaxWhitespace = 128;

// How the members of an object are written: what comes before a name, the name, and the rest.
struct MemberSyntax {
  RuleId opening;
  RuleId separator;
  std::function<std::string(const std::string& name)> spell;  // a declared name
  Lexeme names;                                               // the names that can be made up
  std::function<RuleId(const std::string* declared_name, ShapeId shape)> rest;
};

// `shapes` and `grammar` must outlive it.
class JsonRules {
 public:
  // Adds the rules of every shape. All strings are among `strings`.
  JsonRules(const Shapes& shapes, Language strings, Grammar& grammar);

  // Nothing, a space or two, or a line break or two and an indent.
  RuleId space() const { return space_; }

  RuleId Value(ShapeId shape) const { return values_[shape]; }

  // As JSON, the values of the forms that `wanted` chooses.
  RuleId Value(ShapeId shape, const std::function<bool(const Form&)>& wanted);

  // The shape's strings without quotes or escapes, less those in `but`. What follows must begin with '<' or be a
  // control token.
  RuleId RawString(ShapeId shape, const Language* but = nullptr);

  RuleId Members(const Form& object, const MemberSyntax& syntax);

 private:
  RuleId Write(const Form& form);
  RuleId Array(const Form& array);
  RuleId Name(const Language& names, const Lexeme& spellable);
  Language Both(const Language& a, const Language& b);

  const Shapes& shapes_;
  Language strings_;
  Grammar& grammar_;
  Effort effort_{kMaxAutomatonSteps};
  RuleId space_, quote_, comma_, open_array_, close_array_, open_object_, close_object_;
  MemberSyntax members_;
  std::vector<RuleId> values_;
};

}  // namespace caravan::grammar
