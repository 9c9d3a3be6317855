// The grammar of a reply in a TaggedFormat.
#include <fmt/format.h>

#include <set>
#include <utility>

#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/reply/argument_rules.h"
#include "coordinator/text/reply/grammar_writer.h"
#include "coordinator/text/reply/tagged_format.h"

namespace caravan::text {
namespace {

using grammar::Grammar;
using grammar::Language;
using Markers = std::vector<Marker>;

// The strings that a JSON value or an argument may hold without ending its part of the reply early.
Language AllowedStrings(const TaggedFormat& format, const ReplyRules& rules) {
  Markers endings;
  if (rules.answer && !format.bare_calls()) endings = format.triggers();
  if (const CallSyntax* calls = format.calls(); calls != nullptr && !rules.tools.empty()) {
    if (calls->arguments != CallSyntax::Arguments::kJson) endings.push_back(calls->close_value);
    if (calls->arguments == CallSyntax::Arguments::kNestedTags) endings.push_back(calls->open_key);
  }
  return StringsWithout(endings);
}

class TaggedGrammarWriter final : public GrammarWriter {
 public:
  TaggedGrammarWriter(const TaggedFormat& format, ReplyRules& rules)
      : GrammarWriter(rules, AllowedStrings(format, rules)), format_(format), calls_(format.calls()) {
    if (rules.tools.empty()) return;
    if (calls_->arguments != CallSyntax::Arguments::kJson) {
      tagged_arguments_ = NewArgumentRules(*calls_, format.tokenizer(), json_, rules);
    }
    const Marker space(Marker::kSpace);
    Marker after_name = calls_->close_name;
    if (calls_->numbered_name) after_name = Marker(Marker::kNumber) + space + after_name;
    after_name_ = Rule(tagged_arguments_ ? after_name : after_name + space);
    if (!calls_->close_call.empty()) after_arguments_ = Rule(space + calls_->close_call);
  }

 private:
  RuleId Rule(const Marker& marker) { return marker.AddRule(json_.space(), g_); }

  RuleId AnyOf(const Markers& markers) {
    std::vector<RuleId> options;
    for (const Marker& marker : markers) options.push_back(Rule(marker));
    return g_.Choice(std::move(options));
  }

  // Text that contains none of the markers. If each has a control token, that needs no mask.
  RuleId TextUntil(const Markers& markers) {
    std::vector<TokenId> tokens;
    std::set<char> first_bytes;
    for (const Marker& marker : markers) {
      if (const std::optional<TokenId> token = marker.FirstControl()) tokens.push_back(*token);
      if (!marker.StartsWithControl()) first_bytes.insert(marker.FirstByte());
    }
    if (tokens.size() == markers.size()) return g_.Free(std::move(tokens));
    grammar::Lexeme text = {StringsWithout(markers)};
    if (first_bytes.size() == 1) text.closer = *first_bytes.begin();
    return g_.Text(std::move(text));
  }

  // Text that does not begin with a bare call. It may begin like one, as {"name": "Bob"} does, if that names no tool.
  RuleId TextButBareCall() {
    Markers openings;
    std::vector<std::string> patterns;
    for (const Marker& opening : calls_->Openings()) {
      patterns.push_back(openings.emplace_back(Marker(Marker::kSpace) + opening).Pattern());
    }
    const auto text = [&](const Language& language) {
      return g_.Text({.language = language, .closer = grammar::kNoByte});
    };
    const RuleId unlike_call = text(grammar::Matching(fmt::format("(?!{}){}", fmt::join(patterns, "|"), kAnyText)));
    if (rules_.tools.empty()) return unlike_call;
    std::vector<std::string> names;
    const std::string after_name = calls_->close_name.Trigger().Text(format_.tokenizer());
    for (const ReplyRules::Tool& tool : rules_.tools) names.push_back(tool.name + after_name);
    grammar::StepBudget budget(grammar::kMaxAutomatonSteps);
    const std::optional<Language> no_tool =
        Language().Without(Language::Of(grammar::Automaton::OfPrefixes(std::move(names))), budget);
    return no_tool ? g_.Choice({unlike_call, g_.Sequence({AnyOf(openings), text(*no_tool)})}) : unlike_call;
  }

  RuleId Section(RuleId call) {
    if (rules_.tools.empty()) return Grammar::kNever;
    const Marker space(Marker::kSpace);
    const RuleId opening = AnyOf(calls_->Openings());
    const RuleId separator = Rule(space + calls_->separator + space + calls_->open_call);
    const RuleId closing = calls_->close_section.empty() ? Grammar::kEmpty : g_.Optional(Rule(calls_->close_section));
    return g_.Sequence({Calls(opening, separator, call, rules_.parallel && calls_->parallel), json_.space(), closing});
  }

  // All that follows the reasoning.
  RuleId Answer(RuleId section) {
    if (!IsAnswerFree()) return g_.Sequence({json_.space(), g_.Choice({JsonAnswer(), section})});
    if (format_.bare_calls()) return g_.Choice({TextButBareCall(), g_.Sequence({json_.space(), section})});
    return g_.Sequence({TextUntil(format_.triggers()), g_.Optional(section)});
  }

  RuleId Reply(RuleId call) override {
    const RuleId section = Section(call);
    const RuleId answer = Answer(section);
    if (rules_.start == ReplyStart::kInContent) return answer;

    // Calls end the reasoning too, unless they are bare.
    const ReasoningSyntax& syntax = format_.reasoning();
    Markers endings = syntax.closers;
    if (!format_.bare_calls()) endings.insert(endings.end(), format_.triggers().begin(), format_.triggers().end());
    const RuleId closed = g_.Sequence({AnyOf(syntax.closers), answer});
    const RuleId reasoning =
        g_.Sequence({TextUntil(endings), g_.Choice({closed, format_.bare_calls() ? Grammar::kNever : section,
                                                    IsAnswerFree() ? Grammar::kEmpty : Grammar::kNever})});
    if (rules_.start == ReplyStart::kInReasoning) return reasoning;
    const RuleId opened = g_.Sequence({AnyOf(syntax.openers), reasoning});
    return g_.Choice({g_.Sequence({json_.space(), syntax.lone_closer ? g_.Choice({opened, closed}) : opened}), answer});
  }

  RuleId Call(const std::string& name, RuleId arguments) override {
    const auto& numbered = calls_->numbered_name;
    const RuleId label =
        numbered ? g_.Sequence({json_.space(), g_.Literal(numbered->prefix + name + numbered->before_number)})
                 : g_.Literal(name);
    return g_.Sequence({label, after_name_, arguments, after_arguments_});
  }

  RuleId Arguments(ShapeId shape) override {
    return tagged_arguments_ ? Members(shape, tagged_arguments_->SyntaxOf(shape)) : JsonObject(shape);
  }

  const TaggedFormat& format_;
  const CallSyntax* calls_;                          // not null if there are tools
  std::unique_ptr<ArgumentRules> tagged_arguments_;  // null if the arguments are JSON
  RuleId after_name_ = Grammar::kEmpty;
  RuleId after_arguments_ = Grammar::kEmpty;
};

}  // namespace

Status TaggedFormat::WriteGrammar(ReplyRules& rules) const { return TaggedGrammarWriter(*this, rules).Write(); }

}  // namespace caravan::text
