#include "coordinator/text/chat/reply_grammar.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "coordinator/text/chat/kimi_k3.h"
#include "coordinator/text/grammar/json_rules.h"
#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/grammar/token_index.h"
#include "coordinator/text/request_json.h"

namespace caravan {
namespace {

using grammar::Form;
using grammar::Grammar;
using grammar::JsonType;
using grammar::Language;
using grammar::Matching;
using grammar::RuleId;
using grammar::ShapeId;
using Start = ReplySyntax::Start;

Tags operator+(Tags tags, const Tags& more) {
  tags.insert(tags.end(), more.begin(), more.end());
  return tags;
}

// The strings that spell none of those tags which have no token.
Language WithoutTags(const Tokenizer& tokenizer, const Tags& tags) {
  std::vector<std::string> patterns;
  for (const std::string_view tag : tags) {
    if (!grammar::FindTag(tokenizer, tag)) patterns.push_back(absl::StrReplaceAll(std::string(tag), {{"|", "\\|"}}));
  }
  if (patterns.empty()) return {};
  return Matching(fmt::format(R"((?![\x00-\u{{10FFFF}}]*({}))[\x00-\u{{10FFFF}}]*)", absl::StrJoin(patterns, "|")));
}

// What all syntaxes have in common.
class ReplyWriter {
 public:
  ReplyWriter(const Tokenizer& tokenizer, const ReplySyntax& syntax, ReplyRules& rules)
      : tokenizer_(tokenizer),
        syntax_(syntax),
        rules_(rules),
        g_(rules.grammar),
        json_(rules.shapes, WithoutTags(tokenizer, CallTags::Of(syntax.calls).All()), rules.grammar) {}
  virtual ~ReplyWriter() = default;

  StatusOr<RuleId> Write() {
    std::vector<RuleId> arguments;
    std::vector<RuleId> calls;
    for (const ReplyRules::Tool& tool : rules_.tools) {
      arguments.push_back(g_.Choice({Arguments(tool.arguments)}));
      calls.push_back(Call(tool.name, arguments.back()));
    }
    const RuleId reply = g_.Sequence({Reply(g_.Choice(std::move(calls)))});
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
    return reply;
  }

 protected:
  virtual RuleId Arguments(ShapeId shape) = 0;
  virtual RuleId Call(const std::string& name, RuleId arguments) = 0;
  virtual RuleId Reply(RuleId call) = 0;

  RuleId JsonObject(ShapeId shape) {
    return json_.Value(shape, [](const Form& form) { return form.type == JsonType::kObject; });
  }

  // The members of the shape's objects, without braces.
  RuleId Members(ShapeId shape, const grammar::MemberSyntax& syntax) {
    std::vector<RuleId> options;
    for (const Form& form : rules_.shapes[shape]) {
      if (form.type == JsonType::kObject && !form.listed) options.push_back(json_.Members(form, syntax));
    }
    return g_.Choice(std::move(options));
  }

  RuleId Calls(RuleId opening, RuleId separator, RuleId call) {
    return g_.Add({.kind = grammar::Rule::Kind::kList,
                   .parts = {call},
                   .min = 1,
                   .max = rules_.parallel ? grammar::kUnbounded : 1,
                   .opening = opening,
                   .separator = separator});
  }

  RuleId Index() {
    static const Language digits = Matching(R"(\d{1,6})");
    return g_.Text({digits});
  }

  // Whether a reply may end in its reasoning.
  bool IsAnswerFree() const { return !rules_.must_call && !rules_.answer; }

  const Tokenizer& tokenizer_;
  const ReplySyntax& syntax_;
  ReplyRules& rules_;
  Grammar& g_;
  grammar::JsonRules json_;
};

// Kimi K2, K2-Horizon, and the models without calls.
class TaggedWriter final : public ReplyWriter {
 public:
  using ReplyWriter::ReplyWriter;

 private:
  RuleId Tag(std::string_view tag) {
    const auto [entry, added] = tag_rules_.try_emplace(tag);
    const std::optional<TokenId> token = grammar::FindTag(tokenizer_, tag);
    if (added) entry->second = token ? g_.Control(*token) : g_.Literal(tag);
    return entry->second;
  }

  RuleId AnyTag(const Tags& tags) {
    std::vector<RuleId> options;
    for (const std::string_view tag : tags) options.push_back(Tag(tag));
    return g_.Choice(std::move(options));
  }

  RuleId TextUntil(const Tags& tags) {
    std::vector<TokenId> tokens;
    for (const std::string_view tag : tags) {
      const std::optional<TokenId> token = grammar::FindTag(tokenizer_, tag);
      if (!token) return g_.Text({WithoutTags(tokenizer_, tags), grammar::Spelling::kRaw, '<'});
      tokens.push_back(*token);
    }
    return g_.Free(std::move(tokens));
  }

  RuleId Reply(RuleId call) override {
    const RuleId space = json_.space();
    RuleId calls = Grammar::kNever;
    if (!rules_.tools.empty()) {
      const RuleId next = g_.Sequence({space, Tag(tags_.open_call)});
      RuleId opening = g_.Sequence({Tag(tags_.open_calls), next});
      if (tags_.Openers().size() > 1) opening = g_.Choice({opening, Tag(tags_.open_call)});
      calls = g_.Sequence({Calls(opening, next, call), space, g_.Optional(Tag(tags_.close_calls))});
    }
    const RuleId json =
        rules_.answer && !rules_.must_call ? g_.Sequence({json_.Value(*rules_.answer), space}) : Grammar::kNever;
    const RuleId answer = IsAnswerFree() ? g_.Sequence({TextUntil(tags_.Openers()), g_.Optional(calls)})
                                         : g_.Sequence({space, g_.Choice({json, calls})});
    if (syntax_.start == Start::kInContent) return answer;

    const ReasoningTags& reasoning = syntax_.reasoning;
    const RuleId thought = g_.Sequence({TextUntil(reasoning.closers + reasoning.tool_openers + tags_.Openers()),
                                        g_.Choice({g_.Sequence({AnyTag(reasoning.closers), answer}), calls,
                                                   IsAnswerFree() ? Grammar::kEmpty : Grammar::kNever})});
    if (syntax_.start == Start::kInReasoning) return thought;
    return g_.Choice({g_.Sequence({AnyTag(reasoning.openers), thought}), answer});
  }

  RuleId Call(const std::string& name, RuleId arguments) override {
    const RuleId space = json_.space();
    const RuleId close = Tag(tags_.close_call);
    if (syntax_.calls == CallSyntax::kKimiK2) {
      return g_.Sequence({space, g_.Literal("functions." + name + ":"), Index(), space, Tag(tags_.open_arguments),
                          space, arguments, space, close});
    }
    if (syntax_.calls != CallSyntax::kHorizonJson) return g_.Sequence({g_.Literal(name), arguments, space, close});
    std::vector<RuleId> parts = {space};
    for (const std::string& piece :
         {std::string("{"), std::string("\"name\":"), '"' + name + "\",", std::string("\"arguments\":")}) {
      parts.insert(parts.end(), {g_.Literal(piece), space});
    }
    parts.insert(parts.end(), {arguments, space, g_.Literal("}"), space, close});
    return g_.Sequence(std::move(parts));
  }

  RuleId Arguments(ShapeId shape) override {
    if (syntax_.calls == CallSyntax::kKimiK2 || syntax_.calls == CallSyntax::kHorizonJson) return JsonObject(shape);
    const RuleId opening = g_.Sequence({json_.space(), Tag(tags_.open_key)});
    int alternatives = 0;
    size_t entries = 0;
    for (const Form& form : rules_.shapes[shape]) {
      alternatives += form.type == JsonType::kObject ? 1 : 0;
      entries += 1 + form.properties.size() + form.others.size();
    }
    const auto rest = [&](const std::string* name, ShapeId value) {
      const bool ambiguous = alternatives > 1 && (!effort_.Spend(entries) || IsAmbiguous(shape, name, value));
      const auto [entry, added] = argument_rules_.try_emplace({value, ambiguous});
      if (added) entry->second = Argument(value, ambiguous);
      return entry->second;
    };
    return Members(shape, {opening, opening, [](const std::string& name) { return name; }, {.closer = '<'}, rest});
  }

  // The parser takes a value for JSON if it is one under any alternative of the arguments. Past the effort, every value
  // counts as ambiguous, which only rules out the strings that look like JSON.
  bool IsAmbiguous(ShapeId arguments, const std::string* name, ShapeId value) {
    const auto is_string = [](const Form& form) { return form.type == JsonType::kString; };
    return name == nullptr || std::ranges::any_of(rules_.shapes.OfProperty(arguments, *name), [&](ShapeId other) {
             const grammar::Shape& forms = rules_.shapes[other];
             return other != value && (!effort_.Spend(forms.size()) || !std::ranges::all_of(forms, is_string));
           });
  }

  // All that follows a key.
  RuleId Argument(ShapeId shape, bool ambiguous) {
    static const Language like_json = Matching(R"(true|false|null|-?\d[\d.eE+-]*|[\[{][\x00-\u{10FFFF}]*)");
    static const Language other_types = Matching(R"((?!string$)[\w|\[\]. -]{1,100})");
    const RuleId space = json_.space();
    const RuleId others = json_.Value(shape, [](const Form& form) { return form.type != JsonType::kString; });
    if (!rules_.non_strings.contains(shape)) rules_.non_strings[shape] = g_.Sequence({others});
    const RuleId strings = json_.RawString(shape, ambiguous ? &like_json : nullptr);
    const auto value = [&](RuleId text) { return g_.Sequence({Tag(tags_.open_value), text, Tag(tags_.close_value)}); };
    const auto typed = [&](RuleId type, RuleId rest) {
      return g_.Sequence({Tag(tags_.open_type), type, Tag(tags_.close_type), space, rest});
    };
    std::vector<RuleId> options = {value(g_.Choice({strings, others}))};
    if (syntax_.calls == CallSyntax::kHorizonTypedXml) {
      options.push_back(typed(g_.Text({other_types, grammar::Spelling::kRaw, '<'}), options[0]));
      options.push_back(typed(g_.Literal("string"), value(strings)));
    }
    return g_.Sequence({Tag(tags_.close_key), space, g_.Choice(std::move(options))});
  }

  const CallTags& tags_ = CallTags::Of(syntax_.calls);
  std::map<std::string_view, RuleId> tag_rules_;
  std::map<std::pair<ShapeId, bool>, RuleId> argument_rules_;
  grammar::Effort effort_{grammar::kMaxAutomatonSteps};
};

// Reasoning and the response may lack their closing tags, as the model sometimes leaves them out.
class KimiK3Writer final : public ReplyWriter {
 public:
  using ReplyWriter::ReplyWriter;

 private:
  RuleId Open(std::string_view name) { return g_.Sequence({open_, g_.Literal(name), separator_}); }
  RuleId Close(std::string_view name) { return g_.Sequence({close_, g_.Literal(name), separator_}); }

  RuleId Reply(RuleId call) override {
    const RuleId text = g_.Free({markers_.open, markers_.close});
    const RuleId next = g_.Sequence({open_, g_.Literal("call tool=\"")});
    const RuleId end = g_.Optional(Close("message"));
    const RuleId calls = g_.Sequence({Open("tools"), Calls(next, next, call), g_.Optional(Close("tools")), end});
    const RuleId close = g_.Optional(Close("response"));
    const RuleId space = json_.space();
    const RuleId json = rules_.answer && !rules_.must_call
                            ? g_.Sequence({json_.Value(*rules_.answer), space, close, end})
                            : Grammar::kNever;
    const RuleId response = IsAnswerFree() ? g_.Sequence({text, close, g_.Choice({calls, end})})
                                           : g_.Sequence({space, g_.Choice({json, g_.Sequence({close, calls})})});
    if (syntax_.start != Start::kInReasoning) return response;
    return g_.Sequence({text, g_.Optional(Close("think")),
                        g_.Choice({g_.Sequence({Open("response"), response}), calls,
                                   IsAnswerFree() ? Grammar::kEmpty : Grammar::kNever})});
  }

  RuleId Call(const std::string& name, RuleId arguments) override {
    return g_.Sequence({g_.Literal(name + "\" index=\""), Index(), quote_, separator_, arguments, close_call_});
  }

  RuleId Arguments(ShapeId shape) override {
    static const Language names = Matching(R"([^"&]*)");
    const auto rest = [&](const std::string* /*name*/, ShapeId value) {
      const auto [entry, added] = argument_rules_.try_emplace(value);
      if (added) entry->second = Argument(value);
      return entry->second;
    };
    return g_.Choice(
        {Members(shape, {open_argument_, open_argument_, EscapeAttribute, {.language = names, .closer = '"'}, rest}),
         g_.Sequence({open_json_, JsonObject(shape), close_json_})});
  }

  // All that follows a key.
  RuleId Argument(ShapeId shape) {
    std::vector<RuleId> options;
    for (int number = 0; number <= static_cast<int>(JsonType::kObject); ++number) {
      const auto type = static_cast<JsonType>(number);
      const RuleId value = type == JsonType::kString
                               ? json_.RawString(shape)
                               : json_.Value(shape, [&](const Form& form) { return form.type == type; });
      if (value == Grammar::kNever) continue;
      const auto [entry, added] = type_rules_.try_emplace(type);
      if (added) entry->second = g_.Literal(fmt::format(R"(" type="{}")", NameOf(type)));
      options.push_back(g_.Sequence({entry->second, separator_, value}));
    }
    return g_.Sequence({g_.Choice(std::move(options)), close_argument_});
  }

  const KimiK3Markers markers_ = *KimiK3Markers::Of(tokenizer_);
  const RuleId open_ = g_.Control(markers_.open);
  const RuleId close_ = g_.Control(markers_.close);
  const RuleId separator_ = g_.Control(markers_.separator);
  const RuleId quote_ = g_.Literal("\"");
  const RuleId open_argument_ = g_.Sequence({open_, g_.Literal("argument key=\"")});
  const RuleId close_argument_ = Close("argument");
  const RuleId open_json_ = Open("json type=\"object\"");
  const RuleId close_json_ = Close("json");
  const RuleId close_call_ = Close("call");
  std::map<JsonType, RuleId> type_rules_;
  std::map<ShapeId, RuleId> argument_rules_;
};

}  // namespace

StatusOr<RuleId> WriteReplyGrammar(const Tokenizer& tokenizer, const ReplySyntax& syntax, ReplyRules& rules) {
  return syntax.calls == CallSyntax::kKimiK3 ? KimiK3Writer(tokenizer, syntax, rules).Write()
                                             : TaggedWriter(tokenizer, syntax, rules).Write();
}

}  // namespace caravan
