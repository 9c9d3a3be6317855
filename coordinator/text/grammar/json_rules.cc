#include "coordinator/text/grammar/json_rules.h"

#include <algorithm>

#include "coordinator/text/grammar/regex.h"

namespace caravan::text::grammar {
namespace {

Language Whitespace() {
  static const Language runs = Matching(R"([ \t]{0,2}((\r?\n){1,2}[ \t]*)?)");
  return {runs.automaton, 0, kMaxWhitespace};
}

}  // namespace

JsonRules::JsonRules(const Shapes& shapes, Language strings, Grammar& grammar)
    : shapes_(shapes),
      strings_(std::move(strings)),
      grammar_(grammar),
      space_(grammar.Text({Whitespace()})),
      quote_(grammar.Literal("\"")),
      comma_(grammar.Sequence({grammar.Literal(","), space_})),
      open_array_(grammar.Literal("[")),
      close_array_(grammar.Literal("]")),
      open_object_(grammar.Literal("{")),
      close_object_(grammar.Literal("}")) {
  const RuleId colon = grammar.Literal("\":");
  members_ = {.opening = grammar.Sequence({space_, quote_}),
              .separator = grammar.Sequence({comma_, quote_}),
              .spell = SpellInJson,
              .names = {.spelling = Spelling::kPlainJson, .closer = '"'},
              .rest = [this, colon](const std::string* /*name*/, ShapeId shape) {
                return grammar_.Sequence({colon, space_, values_[shape]});
              }};
  while (std::ssize(values_) < shapes.size()) values_.push_back(grammar.Choice({}));
  for (ShapeId shape = 0; shape < shapes.size(); ++shape) {
    for (const Variant& variant : shapes[shape]) grammar.AddOption(values_[shape], Write(variant));
  }
}

RuleId JsonRules::Value(ShapeId shape, const std::function<bool(const Variant&)>& wanted) {
  std::vector<RuleId> options;
  for (size_t i = 0; i < shapes_[shape].size(); ++i) {
    if (wanted(shapes_[shape][i])) options.push_back(grammar_[values_[shape]].parts[i]);
  }
  return options.empty() ? Grammar::kNever : grammar_.Choice(std::move(options));
}

RuleId JsonRules::RawString(ShapeId shape, char closer, const Language* but) {
  std::vector<RuleId> options;
  for (const Variant& variant : shapes_[shape]) {
    if (variant.type != JsonType::kString) continue;
    std::optional<Language> text = Both(variant.text, strings_);
    if (but != nullptr) text = text->Without(*but, budget_);
    if (text) options.push_back(grammar_.Text({*text, Spelling::kRaw, closer}));
  }
  return options.empty() ? Grammar::kNever : grammar_.Choice(std::move(options));
}

RuleId JsonRules::Members(const Variant& object, const MemberSyntax& syntax) {
  Rule set = {.kind = Rule::Kind::kSet,
              .min = object.min,
              .max = object.max,
              .opening = syntax.opening,
              .separator = syntax.separator};
  for (const auto& [name, shape, required] : object.properties) {
    set.reserved.push_back(syntax.spell(name));
    set.parts.push_back(grammar_.Sequence({grammar_.Literal(set.reserved.back()), syntax.rest(&name, shape)}));
    set.required.push_back(required);
  }
  for (const auto& [names, shape] : object.others) {
    set.others.push_back({Name(names, syntax.names), syntax.rest(nullptr, shape)});
  }
  return grammar_.Add(std::move(set));
}

RuleId JsonRules::Write(const Variant& variant) {
  if (variant.type == JsonType::kString) {
    const Spelling spelling = variant.listed ? Spelling::kPlainJson : Spelling::kJson;
    return grammar_.Sequence({quote_, grammar_.Text({Both(variant.text, strings_), spelling, '"'}), quote_});
  }
  if (variant.IsText()) return grammar_.Text({variant.text});
  if (variant.type == JsonType::kArray) return grammar_.Sequence({open_array_, Array(variant), space_, close_array_});
  return grammar_.Sequence({open_object_, Members(variant, members_), space_, close_object_});
}

RuleId JsonRules::Array(const Variant& array) {
  Rule items = {.kind = Rule::Kind::kList, .min = array.min, .max = array.max, .opening = space_, .separator = comma_};
  if (!array.distinct) {
    for (const ShapeId item : array.items) items.parts.push_back(values_[item]);
    return grammar_.Add(std::move(items));
  }
  // Items that must differ are matched as a set of names without values.
  items.kind = Rule::Kind::kSet;
  const Variant& item = shapes_[array.items[0]][0];
  if (item.type == JsonType::kString) {
    items.opening = members_.opening;
    items.separator = members_.separator;
    items.others = {{Name(item.text, members_.names), quote_}};
  } else {
    items.others = {{grammar_.Text({item.text}), Grammar::kEmpty}};
  }
  return grammar_.Add(std::move(items));
}

RuleId JsonRules::Name(const Language& names, const Lexeme& spellable) {
  Language language = Both(Both(names, spellable.language), strings_);
  language.max = std::min(language.max, kMaxNameLength);
  return grammar_.Text({std::move(language), spellable.spelling, spellable.closer});
}

// Once the step budget is spent, the intersection is taken to be empty, which never allows an invalid string.
Language JsonRules::Both(const Language& a, const Language& b) {
  std::optional<Language> both = a.And(b, budget_);
  return both ? *std::move(both) : Language::OfWords({});
}

}  // namespace caravan::text::grammar
