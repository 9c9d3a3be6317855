#include <algorithm>
#include <regex>
#include <set>

#include "coordinator/text/grammar/bounded_cache.h"
#include "coordinator/text/grammar/numbers.h"
#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/python_format.h"
#include "coordinator/text/reply/reply_compiler.h"
#include "tests/coordinator/text/reply_support.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace model;
using namespace text;

const Dialect& Kimi() { return DialectNamed("kimi-k2"); }

bool Accepts(const Json& schema, const std::string& text, bool strict = true) {
  return Kimi().Allows(Must(Kimi().Render(SchemaFormat(schema, strict))), Kimi().Reply(text));
}

std::string Repeat(const std::string& text, int count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(Constraint, AcceptsValidValuesInEverySpacingAndRefusesOthers) {
  for (const Json& sample : SchemaCases()) {
    SCOPED_TRACE(StringOf(sample["name"]));
    const bool listed = sample["schema"].contains("enum");
    for (const Json& value : sample["valid"]) {
      for (const std::string& text : {value.dump(), PythonJson(value), listed ? value.dump() : value.dump(4)}) {
        EXPECT_TRUE(Accepts(sample["schema"], text)) << text;
      }
    }
    for (const Json& value : sample["invalid"]) EXPECT_FALSE(Accepts(sample["schema"], value.dump())) << value;
  }
}

TEST(Constraint, ValidArgumentsPassInEverySyntaxAndComeBackTheSame) {
  for (const Dialect& dialect : Dialects()) {
    for (const Json& sample : SchemaCases()) {
      const auto check = [&](const Json& parameters, const Json& arguments) {
        SCOPED_TRACE(dialect.name + " " + arguments.dump());
        const ChatPrompt prompt = Must(dialect.Render(Requiring(parameters)));
        const Tokens reply = dialect.Reply("", {{"f", arguments}});
        EXPECT_TRUE(dialect.Allows(prompt, reply));
        const TextDelta parsed = dialect.Parse(prompt, reply);
        ASSERT_EQ(parsed.calls.size(), 1);
        EXPECT_EQ(parsed.calls[0].arguments, PythonJson(arguments));
      };
      for (const Json& value : sample["valid"]) {
        check(Wrapped(sample["schema"]), {{"v", value}});
        if (value.is_object() && !sample["schema"].contains("enum")) check(sample["schema"], value);
      }
    }
  }
}

// What any syntax lets through must be JSON that the schema's plain JSON grammar takes too.
TEST(Constraint, RandomWalksMeetNoDeadEndAndGiveValidValues) {
  int walks = 0;
  int finished = 0;
  for (const Json& sample : SchemaCases()) {
    for (const Dialect& dialect : Dialects()) {
      std::mt19937 random(++walks);
      SCOPED_TRACE(fmt::format("{} in {}, seed {}", StringOf(sample["name"]), dialect.name, walks));
      const bool whole = sample["valid"].back().is_object() && !sample["schema"].contains("enum") && walks % 4 != 0;
      const Json schema = whole ? sample["schema"] : Wrapped(sample["schema"]);
      const bool call = walks % 5 != 0;
      const ChatPrompt prompt = Must(dialect.Render(call ? Requiring(schema) : SchemaFormat(schema)));
      const std::optional<Tokens> reply = dialect.Walk(prompt, 250, random);
      if (!reply) continue;
      ++finished;
      const TextDelta parsed = dialect.Parse(prompt, *reply);
      ASSERT_EQ(parsed.calls.empty(), !call);
      const std::string& text = call ? parsed.calls.back().arguments : parsed.content;
      ASSERT_TRUE(Json::accept(text)) << text;
      EXPECT_FALSE(HasRepeatedKey(text)) << text;
      EXPECT_TRUE(Accepts(schema, text)) << text;
    }
  }
  EXPECT_GT(finished, walks * 2 / 3);
}

TEST(Constraint, StringsAreValidJsonAndValidUnicode) {
  const Json one = {{"type", "string"}, {"maxLength", 1}};
  for (const char* text : {R"("\u00E9")", R"("\ud83d\ude00")", R"("\/")", R"("\u0000")"})
    EXPECT_TRUE(Accepts(one, text)) << text;
  for (const char* text :
       {R"("\ud83d")", R"("\ude00")", R"("\ud83d\u0041")", R"("\x41")", R"("\u+041")", "\"\n\"", R"("\n\n")"}) {
    EXPECT_FALSE(Accepts(one, text)) << text;
  }
  const ChatPrompt prompt = Must(Kimi().Render(SchemaFormat({{"type", "string"}})));
  for (const std::string_view bytes :
       {"\xC0\x80", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xC3", "\x80"}) {
    Tokens reply = Kimi().Reply("\"");
    for (const unsigned char byte : bytes) reply.push_back(byte);
    reply.push_back('"');
    EXPECT_FALSE(Kimi().Allows(prompt, reply));
  }
}

TEST(Constraint, KeysComeOnceAndWhitespaceAndNestingAreBounded) {
  const Json any = Json::object();
  EXPECT_FALSE(Accepts(any, R"({"a": 1, "a": 2})"));
  EXPECT_FALSE(Accepts(any, R"({"a": 1, "\u0061": 2})"));
  EXPECT_TRUE(Accepts(any, "[\n" + Repeat(" ", 100) + "]"));
  EXPECT_FALSE(Accepts(any, "[\n" + Repeat(" ", 200) + "]"));
  EXPECT_FALSE(Accepts(any, "[\n\n\n]"));
  EXPECT_TRUE(Accepts(any, Repeat("[", 48) + Repeat("]", 48)));
  EXPECT_FALSE(Accepts(any, Repeat("[", 49) + Repeat("]", 49)));
}

TEST(Constraint, OneTokenCannotRepeatAName) {
  const std::vector<std::string> words = {R"(a",)", R"(b",)", R"(b","a")", R"(b","b")", R"(b","c")"};
  const Dialect plain = {"plain", Must(FromGguf(ByteVocabulary(words, {"<|im_end|>"}, "?")))};
  const Json schema = {{"type", "array"}, {"uniqueItems", true}, {"items", {{"type", "string"}}}};
  std::shared_ptr<const Constraint> point = Must(plain.Render(SchemaFormat(schema))).constraint;
  for (const char byte : std::string_view(R"(["a",")")) point = point->After(byte);
  std::vector<std::string> allowed;
  for (int i = 0; i < std::ssize(words); ++i) {
    if (point->Allowed()->Has(256 + i)) allowed.push_back(words[i]);
  }
  EXPECT_THAT(allowed, testing::ElementsAre(R"(b",)", R"(b","c")"));
}

// Readings that were not shared would number three to the power of the depth.
TEST(Constraint, AmbiguousRecursionStaysSmall) {
  const Json& schema =
      (*std::ranges::find(SchemaCases(), "expression", [](const Json& sample) { return sample["name"]; }))["schema"];
  EXPECT_TRUE(Accepts(schema, Repeat(R"({"left": )", 40) + "1" + Repeat(R"(, "op": "*"})", 40)));
}

TEST(Constraint, OlderDraftsAreUnderstood) {
  const Json schema =
      Json::parse(R"({"definitions": {"a/b c": {"type": "integer", "minimum": 1, "exclusiveMinimum": true}},
      "items": [{"$ref": "#/definitions/a~1b%20c"}, {"$ref": "#/items/0"}], "additionalItems": false})");
  EXPECT_TRUE(Accepts(schema, "[2, 3]"));
  EXPECT_FALSE(Accepts(schema, "[2, 1]"));
  EXPECT_FALSE(Accepts(schema, "[2, 3, 4]"));
}

TEST(Constraint, NullableAddsNullToAType) {
  const Json schema = {{"type", "string"}, {"nullable", true}};
  EXPECT_TRUE(Accepts(schema, "null"));
  EXPECT_TRUE(Accepts(schema, R"("a")"));
  EXPECT_FALSE(Accepts(schema, "1"));
  EXPECT_FALSE(Accepts({{"type", "string"}, {"nullable", false}}, "null"));
}

TEST(Constraint, WhatCannotBeEnforcedIsRefusedByNameOnlyIfStrict) {
  for (const auto& [keyword, text] : std::vector<std::pair<std::string, std::string>>{
           {"not", R"({"not": {"const": 1}})"},
           {"if", R"({"if": {"const": 1}, "then": false})"},
           {"contains", R"({"contains": {"const": 1}})"},
           {"uniqueItems", R"({"uniqueItems": true})"},
           {"oneOf", R"({"oneOf": [{"minLength": 1}, {"maxLength": 3}]})"},
           {"$ref", R"({"$ref": "other.json"})"},
           {"$ref", R"({"$ref": "#/properties/v"})"},
           {"format", R"({"format": "color"})"},
           {"pattern", R"({"pattern": "(a)\\1"})"},
           {"pattern", R"({"pattern": "a.{30}$"})"},
           {"pattern", R"({"pattern": "((a{999}){999}){999}"})"},
           {"multipleOf", R"({"multipleOf": 1234567})"},
           {"type", R"({"type": "float"})"},
           {"minLength", R"({"minLength": "2"})"},
       }) {
    const Json schema = Wrapped(Json::parse(text));
    EXPECT_THAT(Kimi().Render(SchemaFormat(schema)), FailsWith("response_format.json_schema.schema: '" + keyword +
                                                               "' at #/properties/v cannot be enforced"));
    EXPECT_TRUE(Accepts(schema, R"({"v": "x"})", /*strict=*/false)) << text;
    EXPECT_FALSE(Accepts(schema, "{}", /*strict=*/false)) << text;
  }
}

TEST(Constraint, PropertiesThatAnUnenforcedKeywordDeclaresStayPossible) {
  EXPECT_FALSE(Accepts(Json::parse(R"({"properties": {"a": {}}})"), R"({"b": 1})"));
  EXPECT_TRUE(Accepts(Json::parse(R"({"properties": {"a": {}}, "if": {}, "then": {"required": ["b"]}})"), R"({"b": 1})",
                      false));
}

TEST(Constraint, ASchemaWithoutValuesIsRefusedUnlessItIsALaxTools) {
  const Json endless =
      Json::parse(R"({"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]})");
  EXPECT_THAT(Kimi().Render(SchemaFormat(endless, false)), FailsWith("response_format: no value"));
  EXPECT_THAT(Kimi().Render(Requiring(endless)), FailsWith("tools: 'f' must take an object, but no value"));
  for (const Dialect& dialect : Dialects()) {
    const ChatPrompt prompt = Must(dialect.Render({{"tools", {Tool("f", endless)}}}));
    const Tokens reply = dialect.Reply("", {{"f", {{"a", 1}}}});
    EXPECT_TRUE(dialect.Allows(prompt, reply));
    EXPECT_EQ(dialect.Parse(prompt, reply).calls.at(0).arguments, R"({"a": 1})");
  }
}

TEST(Constraint, SchemasPastTheLimitsAreRefused) {
  Json doubling = {{"$ref", "#/$defs/0"}};
  for (int i = 0; i < 30; ++i) {
    const Json next = {{"$ref", fmt::format("#/$defs/{}", i + 1)}};
    doubling["$defs"][std::to_string(i)] = {{"allOf", {next, next}}};
  }
  EXPECT_THAT(Kimi().Render(SchemaFormat(doubling, false)), FailsWith("over 500000 parts"));
  EXPECT_THAT(Kimi().Render(SchemaFormat({{"const", std::string(5 << 20, 'a')}})), FailsWith("over 4194304 bytes"));
}

TEST(Constraint, WhatIsReadAgainForEachAlternativeCountsEachTime) {
  const Json options(1000, Json::object());
  const Json filtered = {{"const", std::string(100'000, 'a')}, {"type", "null"}, {"anyOf", options}};
  const Json repeated = {{"type", "object"}, {"required", Json(100'000, 0)}, {"anyOf", options}};
  for (const Json& schema : {filtered, repeated}) {
    EXPECT_THAT(Kimi().Render(SchemaFormat(schema, false)), FailsWith("over 500000 parts"));
  }
}

TEST(Constraint, ChoicesWithinChoicesCountAsAlternatives) {
  const Json inner = {{"anyOf", Json(40, {{"const", 1}})}};
  const Json schema = {{"type", "integer"}, {"anyOf", Json(40, inner)}};
  EXPECT_THAT(Kimi().Render(SchemaFormat(schema)), FailsWith("over 1024 alternatives"));
  EXPECT_TRUE(Accepts(schema, "2", /*strict=*/false));
  EXPECT_FALSE(Accepts(schema, "null", /*strict=*/false));
}

TEST(Constraint, TellingOptionsApartIsBounded) {
  const Json lone = {{"oneOf", {true}}};
  const Json schema = {{"type", "null"}, {"allOf", Json(20, lone)}, {"anyOf", Json(200, true)}};
  EXPECT_THAT(Kimi().Render(SchemaFormat(schema)), FailsWith("too long to tell its options apart"));
}

TEST(Constraint, ArgumentsOfOneShapeShareTheirRules) {
  Json schema = {{"type", "object"}};
  for (int i = 0; i < 100; ++i) {
    schema["$defs"]["word"]["anyOf"].push_back({{"const", std::to_string(i)}});
    schema["properties"][std::to_string(i)] = {{"$ref", "#/$defs/word"}};
  }
  const size_t as_json = Must(Kimi().Render(Requiring(schema))).rules->grammar.Bytes();
  for (const char* name : {"kimi-k3", "xml"}) {
    EXPECT_LT(Must(DialectNamed(name).Render(Requiring(schema))).rules->grammar.Bytes(), 4 * as_json) << name;
  }
}

TEST(Constraint, OnlyTextThatMayEndAnywhereIsFree) {
  for (const char* name : {"kimi-k2", "kimi-k3", "xml"}) {
    const Dialect& dialect = DialectNamed(name);
    const auto reasoning = [&](const char* choice) {
      return Must(dialect.Render({{"tools", {Tool("f", true)}}, {"tool_choice", choice}})).constraint->After('a');
    };
    const std::shared_ptr<const Constraint> free = reasoning("auto");
    EXPECT_TRUE(free->IsFree());
    EXPECT_EQ(free->After('b'), free);
    EXPECT_TRUE(free->After(dialect.model.stop_tokens[0])->IsFree());
    EXPECT_FALSE(reasoning("required")->IsFree());
    EXPECT_FALSE(reasoning("required")->Allowed()->Has(dialect.model.stop_tokens[0]));
    EXPECT_EQ(Must(dialect.Render(Json::object())).constraint, nullptr);
  }
}

TEST(Constraint, MasksCoverTheModelsPaddedVocabulary) {
  Metadata::Values keys = ByteVocabulary({}, {"<|im_end|>"}, "?");
  keys["general.architecture"] = "llama";
  keys["llama.vocab_size"] = 1000;
  const Dialect plain = {"plain", Must(FromGguf(keys))};
  const ChatPrompt prompt = Must(plain.Render({{"response_format", {{"type", "json_object"}}}}));
  EXPECT_EQ(prompt.constraint->Allowed()->words.size(), TokenMask::WordsFor(1000));
  EXPECT_TRUE(plain.Allows(prompt, plain.Encode(R"({"a": [1]})")));
  EXPECT_FALSE(plain.Allows(prompt, plain.Encode("[1]")));
}

TEST(Constraint, TheSameDemandsAreCompiledOnce) {
  const Json format = SchemaFormat({{"type", "integer"}});
  EXPECT_EQ(Must(Kimi().Render(format)).constraint, Must(Kimi().Render(format)).constraint);

  grammar::BoundedCache<int> cache(25'000);
  for (const char* key : {"a", "b", "a", "c"}) {
    if (cache.Find(key) == nullptr) cache.Add(key, std::make_shared<const int>(), 10'000);
  }
  EXPECT_TRUE(cache.Find("a") && !cache.Find("b") && cache.Find("c"));
}

TEST(Regex, AgreesWithTheStandardLibrary) {
  std::mt19937 random(1);
  const std::function<std::string(int)> pattern = [&](int depth) {
    const char* atoms[] = {"a", "b", ".", "[^a]", "[b-c]", "\\w", "\\D"};
    const char* repeats[] = {"", "", "", "*", "+", "?", "{2}", "{1,3}?"};
    std::string text;
    for (int count = 1 + static_cast<int>(random() % 3); count > 0; --count) {
      const auto kind = depth == 0 ? 9 : random() % 8;
      text += kind == 0   ? "(?=" + pattern(0) + ")"
              : kind == 1 ? "(?!" + pattern(0) + "$)"
              : kind == 2 ? "(" + pattern(depth - 1) + "|" + pattern(0) + ")" + repeats[random() % 8]
                          : std::string(atoms[random() % 7]) + repeats[random() % 8];
    }
    return text;
  };
  for (int round = 0; round < 80; ++round) {
    const std::string source = (round % 2 == 0 ? "^" : "") + pattern(1) + (round % 3 == 0 ? "" : "$");
    grammar::StepBudget budget(grammar::kUnbounded);
    const grammar::Language language = Must(grammar::CompileRegex(source, budget));
    const std::regex expected(source);
    for (int sample = 0; sample < 30; ++sample) {
      std::string text;
      for (auto size = random() % 6; size > 0; --size) text += "abc1 "[random() % 5];
      ASSERT_EQ(language.Has(text), std::regex_search(text, expected)) << source << " on '" << text << "'";
    }
  }
}

TEST(Regex, ClassesMatchOnlyWhatEveryLanguageMatches) {
  for (const char* pattern : {"\\w", "\\W", "[^\\w]"}) EXPECT_FALSE(grammar::Matching(pattern).Has("é")) << pattern;
  EXPECT_FALSE(grammar::Matching("\\D").Has("٣"));
  EXPECT_TRUE(grammar::Matching("\\W\\S\\p{Lu}\\P{L}\\ud83d\\ude00").Has("—éÉ1😀"));
}

TEST(Regex, LargeClassesSpendTheStepBudget) {
  grammar::StepBudget budget(100'000);
  EXPECT_THAT(grammar::CompileRegex("[" + Repeat("\\W", 100) + "]", budget), FailsWith("take too long to build"));
}

TEST(Numbers, SpellingsAgreeWithArithmetic) {
  std::mt19937 random(1);
  const auto eighths = [&] {
    const int count = static_cast<int>(random() % 4001 - 2000) / (random() % 2 == 0 ? 1 : 50);
    return count / 8.0;
  };
  for (int round = 0; round < 60; ++round) {
    const Json low = eighths();
    const Json high = eighths();
    const Json step = round % 2 == 0 ? 3 : 0.375;
    grammar::NumberRange range = {.integer = round % 3 == 0,
                                  .bounds = {{&low, false, random() % 2 == 0}, {&high, true, random() % 2 == 0}}};
    if (round % 5 == 0) range.divisors = {&step};
    grammar::StepBudget budget(grammar::kUnbounded);
    const grammar::Language spellings = *range.Spellings(budget);
    for (int sample = 0; sample < 100; ++sample) {
      const double value = sample == 0 ? low.get<double>() : sample == 1 ? high.get<double>() : eighths();
      const bool expected = (range.bounds[0].exclusive ? value > low : value >= low) &&
                            (range.bounds[1].exclusive ? value < high : value <= high) &&
                            (!range.integer || value == std::floor(value)) &&
                            (range.divisors.empty() || std::fmod(value, step.get<double>()) == 0);
      ASSERT_EQ(spellings.Has(fmt::format("{}", value)), expected) << value << " in " << low << " to " << high;
      ASSERT_EQ(range.Has(value), expected);
      if (spellings.Has(fmt::format("{:e}", value))) {
        ASSERT_TRUE(expected) << value;
      }
    }
  }
}

TEST(Numbers, NoSpellingRoundsOntoAnExclusiveBound) {
  const Json schema = {{"type", "number"}, {"exclusiveMaximum", 1}};
  EXPECT_TRUE(Accepts(schema, "0.999999999"));
  EXPECT_FALSE(Accepts(schema, "0.99999999999999999"));
  EXPECT_FALSE(Accepts(schema, "9.99999999999999999e-1"));
}

}  // namespace
}  // namespace caravan::test
