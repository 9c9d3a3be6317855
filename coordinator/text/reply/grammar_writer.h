// The part of writing a reply's grammar that is the same in every format.
#pragma once

#include <string>

#include "coordinator/text/grammar/json_rules.h"
#include "coordinator/text/reply/reply_format.h"

namespace caravan::text {

class GrammarWriter {
 public:
  virtual ~GrammarWriter() = default;

  // Implements ReplyFormat::WriteGrammar.
  Status Write();

 protected:
  using RuleId = grammar::RuleId;
  using ShapeId = grammar::ShapeId;

  // No value will contain a string that is not in `strings`.
  GrammarWriter(ReplyRules& rules, grammar::Language strings);

  // The arguments of a call, which are an object of `shape`.
  virtual RuleId Arguments(ShapeId shape) = 0;

  // One call, from its name on.
  virtual RuleId Call(const std::string& name, RuleId arguments) = 0;

  // The whole reply. `call` matches a call to any of the tools.
  virtual RuleId Reply(RuleId call) = 0;

  RuleId JsonObject(ShapeId shape);

  // The members of the shape's objects, without braces.
  RuleId Members(ShapeId shape, const grammar::MemberSyntax& syntax);

  // One call, or if `parallel`, one or more.
  RuleId Calls(RuleId opening, RuleId separator, RuleId call, bool parallel);

  // The answer that the response format asks for, and whitespace. It never matches if the reply must be a call.
  RuleId JsonAnswer();

  // Whether the reply may be any text, in which case it may also end in its reasoning.
  bool IsAnswerFree() const { return !rules_.must_call && !rules_.answer; }

  ReplyRules& rules_;
  grammar::Grammar& g_;
  grammar::JsonRules json_;
};

}  // namespace caravan::text
