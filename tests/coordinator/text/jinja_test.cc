#include <random>

#include "coordinator/text/jinja/template.h"
#include "tests/coordinator/text/jinja_cases.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace text;

StatusOr<MarkedText> Render(std::string_view source) {
  ASSIGN_OR_RETURN(const jinja::Template parsed, jinja::Template::Parse(source));
  return parsed.Render(JinjaVariables());
}

TEST(Jinja, RendersAsTransformersDoes) {
  for (const auto& [source, expected] : kJinjaCases) {
    const StatusOr<MarkedText> text = Render(source);
    EXPECT_EQ(text.ok() ? text->str() : text.status().ToString(), expected) << source;
  }
}

// Renders a template, and puts brackets around the trusted parts of the result.
std::string Marks(std::string_view source) {
  const MarkedText text = Must(Render(source));
  std::string shown = text.str();
  for (auto range = text.trusted().rbegin(); range != text.trusted().rend(); ++range) {
    shown.insert(range->end, "]").insert(range->begin, "[");
  }
  return shown;
}

TEST(Jinja, TrustFollowsEachByte) {
  EXPECT_EQ(Marks("<{{ role }}>{{ user + eos }}"), "[<tool>] Añ b [</s>]");
  EXPECT_EQ(Marks("{{ ('<a>' ~ user ~ '<b>')[1:-1] | replace('ñ', '<n>') }}"), "[a>] A[<n>] b [<b]");
  EXPECT_EQ(Marks("{% macro m(x) %} <{{ x }}{% endmacro %}{{ m(user).split() | join('|') }}"), "[<|]Añ[|]b");
  EXPECT_EQ(Marks("{{ user|upper }}{{ user|tojson }}{{ [user] }}{{ d|first }}"), R"( AÑ B " Añ b "[' Añ b ']b)");
}

TEST(Jinja, TrustSurvivesFormattingEscapingAndQueues) {
  EXPECT_EQ(Marks("{{ '<{}{}>'.format(eos, user) }}"), "[<</s>] Añ b [>]");
  EXPECT_EQ(Marks("{{ (user ~ '{}' ~ user).format(eos) }}"), " Añ b [</s>] Añ b ");
  EXPECT_EQ(Marks("{{ '<a>'|safe + (user ~ '<b') }}{{ user|safe }}"), "[<a>] Añ b &lt;[b] Añ b ");
  EXPECT_EQ(Marks("{{ (user ~ '<a>\\n<b>').splitlines()|join }}"), " Añ b [<a><b>]");
  EXPECT_EQ(Marks("{{ ('<a>' ~ user)|title }}"), "[<A>] Añ B ");
  EXPECT_EQ(Marks("{% set q = [eos] %}{% set _ = q.append(user) %}{{ q.pop() }}{{ q.pop() }}"), " Añ b [</s>]");
  EXPECT_EQ(Marks("{{ ({'a': user}|tojson|from_json).a }}"), " Añ b ");
}

TEST(Jinja, ChangesToAListEndWithTheRender) {
  const auto parsed = Must(jinja::Template::Parse("{% set q = [1, 2] %}{{ q.pop() }}{{ xs.pop() }}{{ xs.pop(0) }}"));
  for (int round = 0; round < 2; ++round) EXPECT_EQ(Must(parsed.Render(JinjaVariables())).str(), "223");
}

TEST(Jinja, AppendMakesNoCycleAndNoUnboundedDepth) {
  for (const char* element : {"q", "[q]", "{'a': (q,)}"}) {
    EXPECT_THAT(Render(fmt::format("{{% set q = [] %}}{{{{ q.append({}) }}}}", element)), FailsWith("cannot deepen"));
  }
  EXPECT_THAT(Render("{% set a = [] %}{% set b = [] %}{{ a.append(b) }}{{ b.append(a) }}"), FailsWith("cannot deepen"));
  EXPECT_THAT(Render("{{ xs.append(xs.append) }}"), FailsWith("nested more than"));
  EXPECT_THAT(Render("{% set s = namespace(v=[]) %}{% for i in range(999) %}{% set q = [] %}{{ q.append(s.v) }}"
                     "{% set s.v = q %}{% endfor %}"),
              FailsWith("nested more than"));
  EXPECT_EQ(Marks("{% set s = namespace(q=[]) %}{% set _ = s.q.append(s) %}{{ s.q[0].q|length }}"), "[1]");
}

TEST(Jinja, ErrorsGiveTheLineAndTheCause) {
  EXPECT_THAT(Render("\n{% if x %}"), FailsWith("line 2: 'endif' is missing"));
  EXPECT_THAT(Render("{% include 'x' %}"), FailsWith("'include' is out of place or not supported"));
  EXPECT_THAT(Render("{{ 'a }}"), FailsWith("a string is never closed"));
  EXPECT_THAT(Render("\n\n{{ missing.x }}"), FailsWith("line 3: 'missing' is undefined"));
  EXPECT_THAT(Render("{{ 'a' + 1 }}"), FailsWith("expected a string, but the value is an integer"));
  EXPECT_THAT(Render("{{ 1|wordwrap }}"), FailsWith("the filter 'wordwrap' is not supported"));
  EXPECT_THAT(Render("{{ [].pop() }}"), FailsWith("no such element in a list of 0"));
  EXPECT_THAT(Render("{{ xs.pop(3) }}"), FailsWith("no such element in a list of 3"));
  EXPECT_THAT(Render("{{ '{}{}'.format(1) }}"), FailsWith("format has no argument for '{}'"));
  EXPECT_THAT(Render("{{ '{:>4}'.format(1) }}"), FailsWith("only a position or a name"));
  EXPECT_THAT(Render("{{ '{'.format(1) }}"), FailsWith("a brace without its partner"));
  EXPECT_THAT(Render("{{ user|from_json }}"), FailsWith("from_json takes a JSON object"));
  EXPECT_THAT(Render("{{ raise_exception('no ' ~ role) }}"), FailsWith("no tool"));
}

TEST(Jinja, DepthWorkAndOutputAreBounded) {
  std::string long_sum = "{{ 1";
  for (int i = 0; i < 20'000; ++i) long_sum += "+1";
  EXPECT_THAT(Render(long_sum + " }}"), FailsWith("nested more than"));
  EXPECT_THAT(Render("{{ " + std::string(20'000, '(') + " }}"), FailsWith("nested more than"));
  EXPECT_THAT(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), FailsWith("nested more than"));
  std::string maps = "{{ 'a'|map(";
  for (int i = 0; i < 1000; ++i) maps += "'map', ";
  EXPECT_THAT(Render(maps + "'upper') }}"), FailsWith("nested more than 16"));
  const std::string repeat = "{% set s = namespace(v='x' * 4096) %}{% for i in range(99999) %}";
  EXPECT_THAT(Render(repeat + "{% set s.v = [s.v] %}{% endfor %}"), FailsWith("nested more than"));
  EXPECT_THAT(Render(repeat + "{% set s.v = s.v + s.v %}{% endfor %}"), FailsWith("grows beyond"));
  EXPECT_THAT(Render("{% for character in 'x' * 4096 * 4096 %}{% endfor %}"), FailsWith("steps"));
  EXPECT_THAT(Render("{{ [0] * 4096 * 4096 }}"), FailsWith("steps"));
  EXPECT_THAT(Render(R"({{ ('{"a":' * 999 ~ 1 ~ '}' * 999)|from_json }})"), FailsWith("at most 64 levels deep"));
}

TEST(Jinja, DamagedTemplatesRenderOrFailWithALine) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string source = kJinjaCases[random() % std::size(kJinjaCases)].first;
    const std::string_view other = kJinjaCases[random() % std::size(kJinjaCases)].first;
    const size_t at = random() % source.size();
    const size_t from = random() % other.size();
    source.replace(at, random() % 4, other.substr(from, round % 5));
    const Status status = Render(source).status();
    if (status.ok()) continue;
    EXPECT_THAT(status, testing::AnyOf(FailsWith("line "), FailsWith("UTF-8"))) << source;
  }
}

}  // namespace
}  // namespace caravan::test
