#include "coordinator/text/reply/grammar_writer.h"

#include <utility>
#include <vector>

#include "coordinator/text/request_json.h"

namespace caravan::text {

using grammar::JsonType;
using grammar::RuleId;
using grammar::Variant;

GrammarWriter::GrammarWriter(ReplyRules& rules, grammar::Language strings)
    : rules_(rules), g_(rules.grammar), json_(rules.shapes, std::move(strings), rules.grammar) {}

Status GrammarWriter::Write() {
  std::vector<RuleId> arguments;
  std::vector<RuleId> calls;
  for (const ReplyRules::Tool& tool : rules_.tools) {
    arguments.push_back(g_.Choice({Arguments(tool.arguments)}));
    calls.push_back(Call(tool.name, arguments.back()));
  }
  rules_.reply = g_.Sequence({Reply(g_.Choice(std::move(calls)))});
  g_.Analyze();

  const std::string problem =
      fmt::format("no value that is nested at most {} deep satisfies it", grammar::kMaxNesting - 1);
  if (rules_.answer && !g_.Fits(json_.Value(*rules_.answer), 1)) return FieldError(rules_.answer_field, problem);
  for (size_t i = 0; i < arguments.size(); ++i) {
    ReplyRules::Tool& tool = rules_.tools[i];
    if (g_.Fits(arguments[i], 1)) continue;
    if (tool.strict) return FieldError("tools", fmt::format("'{}' must take an object, but {}", tool.name, problem));
    tool.arguments = grammar::Shapes::kAny;
    g_.AddOption(arguments[i], Arguments(tool.arguments));
  }
  g_.Analyze();
  return OkStatus();
}

RuleId GrammarWriter::JsonObject(ShapeId shape) {
  return json_.Value(shape, [](const Variant& variant) { return variant.type == JsonType::kObject; });
}

RuleId GrammarWriter::Members(ShapeId shape, const grammar::MemberSyntax& syntax) {
  std::vector<RuleId> options;
  for (const Variant& variant : rules_.shapes[shape]) {
    if (variant.type == JsonType::kObject && !variant.listed) options.push_back(json_.Members(variant, syntax));
  }
  return g_.Choice(std::move(options));
}

RuleId GrammarWriter::Calls(RuleId opening, RuleId separator, RuleId call, bool parallel) {
  grammar::Rule calls = {.kind = grammar::Rule::Kind::kList, .min = 1, .opening = opening, .separator = separator};
  calls.parts = {call};
  if (!parallel) calls.max = 1;
  return g_.Add(std::move(calls));
}

RuleId GrammarWriter::JsonAnswer() {
  if (!rules_.answer || rules_.must_call) return grammar::Grammar::kNever;
  return g_.Sequence({json_.Value(*rules_.answer), json_.space()});
}

}  // namespace caravan::text
