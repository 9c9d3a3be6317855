#include "coordinator/text/reply/argument_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/reply/call_writer.h"
#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

using grammar::Grammar;
using grammar::JsonType;
using grammar::Language;
using grammar::Matching;
using grammar::RuleId;
using grammar::ShapeId;
using grammar::Variant;

bool IsString(const Variant& variant) { return variant.type == JsonType::kString; }

bool IsAnyString(const Variant& variant) {
  const Language& text = variant.text;
  return IsString(variant) && text.automaton == Language::Anything() && text.min == 0 &&
         text.max == grammar::kUnbounded;
}

// Keys are written without escapes, so a key must not contain the marker that ends it.
class Keys {
 public:
  // No key begins with `reserved_prefix`, unless that is empty.
  Keys(const Marker& closer, std::string reserved_prefix, const Tokenizer& tokenizer)
      : closer_(closer.FirstControl() ? "" : closer.Trigger().Text(tokenizer)),
        reserved_prefix_(std::move(reserved_prefix)) {
    undeclared_.closer = closer.FirstByte();
    // Leaving out the closer's first character is stricter than needed, but gives a far smaller automaton.
    std::string pattern(kAnyText);
    if (!closer_.empty()) pattern = fmt::format("[^\\u{{{:X}}}]*", uint32_t{FirstCodePoint(closer_)});
    if (!reserved_prefix_.empty())
      pattern.insert(0, fmt::format("(?!{})", Marker(reserved_prefix_, tokenizer).Pattern()));
    if (pattern != kAnyText) undeclared_.language = Matching(pattern);
  }

  const grammar::Lexeme& undeclared() const { return undeclared_; }

  // Whether a property can be written. `name` is null for one that is not declared.
  bool CanSpell(const std::string* name) const {
    if (name == nullptr) return true;
    if (!reserved_prefix_.empty() && name->starts_with(reserved_prefix_)) return false;
    return closer_.empty() || (*name + closer_).find(closer_) == name->size();
  }

 private:
  std::string closer_;  // empty if text cannot spell it
  std::string reserved_prefix_;
  grammar::Lexeme undeclared_;
};

std::string Unescaped(const std::string& name) { return name; }

// For CallSyntax::Arguments::kTags.
class FlatArguments final : public ArgumentRules {
 public:
  FlatArguments(const CallSyntax& syntax, const Tokenizer& tokenizer, grammar::JsonRules& json, ReplyRules& rules)
      : syntax_(syntax),
        json_(json),
        rules_(rules),
        keys_(syntax.open_value.empty() ? syntax.open_type : syntax.open_value, "", tokenizer) {}

  grammar::MemberSyntax SyntaxOf(ShapeId parameters) override {
    int objects = 0;
    size_t entries = 0;
    for (const Variant& variant : rules_.shapes[parameters]) {
      objects += variant.type == JsonType::kObject ? 1 : 0;
      entries += 1 + variant.properties.size() + variant.others.size();
    }
    const bool may_be_ambiguous = objects > 1 && (!syntax_.open_value.empty() || syntax_.other_type.empty());
    const auto after_key = [=, this](const std::string* name, ShapeId value) {
      if (!keys_.CanSpell(name)) return Grammar::kNever;
      const bool ambiguous = may_be_ambiguous && (!budget_.Spend(entries) || IsAmbiguous(parameters, name, value));
      const auto [entry, added] = after_key_rules_.try_emplace({value, ambiguous});
      if (added) entry->second = AfterKey(value, ambiguous);
      return entry->second;
    };
    return {open_key_, open_key_, Unescaped, keys_.undeclared(), after_key};
  }

 private:
  RuleId Rule(const Marker& marker) { return marker.AddRule(json_.space(), g_); }

  // The parser reads a value as JSON if any variant of the parameters allows that, so a string is ambiguous if another
  // variant gives its property another type. Once the step budget is spent, every value is treated as ambiguous, which
  // only rules out the strings that look like JSON.
  bool IsAmbiguous(ShapeId parameters, const std::string* name, ShapeId value) {
    return name == nullptr || std::ranges::any_of(rules_.shapes.OfProperty(parameters, *name), [&](ShapeId other) {
             const grammar::Shape& variants = rules_.shapes[other];
             return other != value && (!budget_.Spend(variants.size()) || !std::ranges::all_of(variants, IsString));
           });
  }

  RuleId NonStrings(ShapeId shape) {
    std::vector<RuleId> options = {json_.Value(shape, std::not_fn(IsString))};
    for (const auto& [python, json] : kPythonConstants) {
      const auto has_it = [&, text = json](const Variant& variant) {
        return variant.type < JsonType::kNumber && variant.text.Has(text);
      };
      if (syntax_.python_constants && std::ranges::any_of(rules_.shapes[shape], has_it)) {
        options.push_back(g_.Literal(python));
      }
    }
    const RuleId rule = g_.Choice(std::move(options));
    if (!rules_.non_strings.contains(shape)) rules_.non_strings[shape] = g_.Sequence({rule});
    return rule;
  }

  // The shape's strings, and the padding after them.
  RuleId Strings(ShapeId shape, bool ambiguous) {
    static const Language like_json = Matching(fmt::format(R"(true|false|null|-?\d[\d.eE+-]*|[\[{{]{})", kAnyText));
    static const Language like_python =
        Matching(fmt::format(R"([tT]rue|[fF]alse|null|None|-?\d[\d.eE+-]*|[\[{{]{})", kAnyText));
    const Language* but = !ambiguous ? nullptr : syntax_.python_constants ? &like_python : &like_json;
    // Models sometimes leave the padding out. Where any string is valid, the padding is matched as part of the string.
    const bool any_string = !ambiguous && std::ranges::any_of(rules_.shapes[shape], IsAnyString);
    if (syntax_.value_padding.empty() || any_string)
      return json_.RawString(shape, syntax_.close_value.FirstByte(), but);
    return g_.Sequence({json_.RawString(shape, syntax_.value_padding.FirstByte(), but), padding_});
  }

  RuleId AfterKey(ShapeId shape, bool ambiguous) {
    const RuleId strings = Strings(shape, ambiguous);
    const RuleId others = g_.Sequence({NonStrings(shape), padding_});
    const RuleId any = g_.Choice({strings, others});
    std::vector<RuleId> options;
    if (!syntax_.open_value.empty()) options.push_back(g_.Sequence({open_value_, any}));
    if (!syntax_.open_type.empty()) {
      options.push_back(g_.Sequence({open_string_, strings}));
      options.push_back(g_.Sequence({open_other_, syntax_.other_type.empty() ? any : others}));
    }
    return g_.Sequence({g_.Choice(std::move(options)), close_value_});
  }

  RuleId Typed(RuleId type) { return g_.Sequence({Rule(syntax_.open_type), type, Rule(syntax_.open_typed_value)}); }

  // A type that is not a string's. Templates copy types from the schema, so any short name is allowed.
  RuleId OtherType() {
    if (syntax_.open_type.empty()) return Grammar::kNever;
    if (!syntax_.other_type.empty()) return g_.Literal(syntax_.other_type);
    const Language names = Matching(fmt::format(R"((?!{}$)[\w|\[\]. -]{{1,100}})", syntax_.string_type));
    return g_.Text({.language = names, .closer = syntax_.open_typed_value.FirstByte()});
  }

  const CallSyntax& syntax_;
  grammar::JsonRules& json_;
  ReplyRules& rules_;
  Grammar& g_ = rules_.grammar;
  const Keys keys_;
  const RuleId open_key_ = Rule(Marker(Marker::kSpace) + syntax_.open_key);
  const RuleId open_value_ = Rule(syntax_.open_value);
  const RuleId open_string_ = Typed(g_.Literal(syntax_.string_type));
  const RuleId open_other_ = Typed(OtherType());
  const RuleId padding_ = Rule(syntax_.value_padding);
  const RuleId close_value_ = Rule(syntax_.close_value);
  std::map<std::pair<ShapeId, bool>, RuleId> after_key_rules_;
  grammar::StepBudget budget_{grammar::kMaxAutomatonSteps};
};

// For CallSyntax::Arguments::kNestedTags. Only the schema tells a value's type, and ElementReader finds a type under
// which the value is valid, so nothing here has to be unambiguous.
class NestedArguments final : public ArgumentRules {
 public:
  NestedArguments(const CallSyntax& syntax, const Tokenizer& tokenizer, grammar::JsonRules& json, ReplyRules& rules)
      : syntax_(syntax),
        json_(json),
        g_(rules.grammar),
        keys_(syntax.open_value, ReservedPrefix(tokenizer), tokenizer) {
    while (std::ssize(values_) < rules.shapes.size()) values_.push_back(g_.Choice({}));
    for (ShapeId shape = 0; shape < rules.shapes.size(); ++shape) {
      g_.AddOption(values_[shape], json_.RawString(shape, closer_));
      for (const Variant& variant : rules.shapes[shape]) {
        if (!IsString(variant)) g_.AddOption(values_[shape], NonString(variant, rules.shapes));
      }
    }
  }

  grammar::MemberSyntax SyntaxOf(ShapeId /*parameters*/) override {
    return Elements(Rule(Marker(Marker::kSpace) + syntax_.open_key));
  }

 private:
  RuleId Rule(const Marker& marker) { return marker.AddRule(json_.space(), g_); }

  // In XML, a key that began with "/" would turn an opening tag into a closing one.
  std::string ReservedPrefix(const Tokenizer& tokenizer) const {
    const std::string opener = syntax_.open_key.Text(tokenizer);
    const std::string closer = syntax_.close_value.Text(tokenizer);
    return closer.starts_with(opener) ? closer.substr(opener.size()) : "";
  }

  grammar::MemberSyntax Elements(RuleId open_key) {
    const auto after_key = [this](const std::string* name, ShapeId value) {
      if (!keys_.CanSpell(name)) return Grammar::kNever;
      // A grammar cannot make the closing tag repeat an undeclared key, and the parser does not compare the two.
      const RuleId key = name == nullptr ? undeclared_key_ : g_.Literal(*name);
      return g_.Sequence({open_value_, values_[value], close_value_, key, open_value_});
    };
    return {open_key, open_key, Unescaped, keys_.undeclared(), after_key};
  }

  RuleId NonString(const Variant& variant, const grammar::Shapes& shapes) {
    if (variant.type == JsonType::kNull) return g_.Optional(g_.Text({variant.text}));
    if (variant.IsText()) return g_.Text({variant.text});
    if (variant.type == JsonType::kObject) return json_.Members(variant, Elements(open_key_));
    grammar::Rule items = {.kind = grammar::Rule::Kind::kList,
                           .min = variant.min,
                           .max = variant.max,
                           .opening = open_item_,
                           .separator = open_item_};
    if (variant.distinct) {
      items.kind = grammar::Rule::Kind::kSet;
      items.others = {{json_.Name(shapes[variant.items[0]][0].text, {.closer = closer_}), close_item_}};
    } else {
      for (const ShapeId item : variant.items) items.parts.push_back(g_.Sequence({values_[item], close_item_}));
    }
    return g_.Add(std::move(items));
  }

  const CallSyntax& syntax_;
  grammar::JsonRules& json_;
  Grammar& g_;
  const Keys keys_;
  const char closer_ = syntax_.close_value.FirstByte();
  const RuleId open_key_ = Rule(syntax_.open_key);
  const RuleId open_value_ = Rule(syntax_.open_value);
  const RuleId close_value_ = Rule(syntax_.close_value);
  const RuleId undeclared_key_ = json_.Name(Language(), keys_.undeclared());
  const RuleId open_item_ = g_.Sequence({open_key_, g_.Literal(syntax_.item_key), open_value_});
  const RuleId close_item_ = g_.Sequence({close_value_, g_.Literal(syntax_.item_key), open_value_});
  std::vector<RuleId> values_;  // by shape
};

}  // namespace

std::unique_ptr<ArgumentRules> NewArgumentRules(const CallSyntax& syntax, const Tokenizer& tokenizer,
                                                grammar::JsonRules& json, ReplyRules& rules) {
  if (syntax.arguments == CallSyntax::Arguments::kTags) {
    return std::make_unique<FlatArguments>(syntax, tokenizer, json, rules);
  }
  return std::make_unique<NestedArguments>(syntax, tokenizer, json, rules);
}

}  // namespace caravan::text
