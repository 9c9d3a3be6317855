// Small templates that cover the Jinja engine's language, with their variables and expected results.
#pragma once

#include <string_view>
#include <utility>

#include "coordinator/text/jinja/template.h"
#include "coordinator/text/json.h"

namespace caravan::test {

inline text::jinja::Variables JinjaVariables() {
  static const text::Json trusted = {{"eos", "</s>"}};
  static const text::Json untrusted =
      text::Json::parse(R"({"user": " Añ b ", "role": "tool", "xs": [3, 1, 2], "nothing": null,
      "d": {"b": 1.0, "a": [true, null, "é\n"], "c": {}}, "rows": [{"k": "x", "n": 1}, {"k": "Y", "n": 2}, {"n": 0}]})");
  static constexpr std::string_view kWords[] = {"tool"};
  return {trusted, untrusted, kWords};
}

// Each result is that of Jinja 3.1 as transformers sets it up.
inline constexpr std::pair<const char*, const char*> kJinjaCases[] = {
    {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
    {"a \n {%- if true -%} \n b {#- c -#} \n {{- 'd' -}} \n{% endif %} e", "abd e"},
    {"  {%+ if true +%}\nx{% endif %}\r\n  {# c #}\n  {{ 1 }}\n", "  \nx  1"},
    {R"({{ 'a\n\'\u00e9\x41\d' "}}" }}{{ {'a': {'b': 1}}.a.b }})", "a\n'éA\\d}}1"},
    {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 10 }} {{ 1e16 }} {{ 0.00001 }}",
     "7 -4 2 3.5 1024 1e+16 1e-05"},
    {"{{ 1 < 2 < 2 }} {{ 1 == 1.0 }} {{ 4 not in xs }} {{ not 'a' in d }} {{ 'b' >= 'a' }}",
     "False True True False True"},
    {"{{ 0 or 'x' }}{{ 1 and [] }}{{ 'y' if false }}{{ 1 if false else 2 if true else 3 }}", "x[]2"},
    {"{{ 1 ~ none ~ missing ~ true }} {{ '-' * 3 }} {{ xs + [4] }} {{ (1,) }}", "1NoneTrue --- [3, 1, 2, 4] (1,)"},
    {"{{ d }} {{ [\"it's\"] }}", R"({'b': 1.0, 'a': [True, None, 'é\n'], 'c': {}} ["it's"])"},
    {"{{ xs[-1] }}{{ xs.0 }}{{ xs[7] }}{{ xs[-7] }}{{ xs[1:] }}{{ xs[::-1] }}{{ xs[:-9] }}", "23[1, 2][2, 1, 3][]"},
    {"{{ user[2] }}{{ user[1:3] }}{{ user[::-2] }}{{ user|length }}{{ user.find('b') }}", "ñAñ  A64"},
    {"{{ user.split() }}{{ 'a,b,c'.split(',', 1) }}{{ 'a\\nb\\n'.splitlines() }}", "['Añ', 'b']['a', 'b,c']['a', 'b']"},
    {"{{ user|trim|upper }}|{{ user.lstrip() }}|{{ 'ñxñ'.rstrip('ñ') }}|{{ 'ab cD'.title() }}", "AÑ B|Añ b |ñx|Ab Cd"},
    {"{{ 'aaa'|replace('a', 'b', 2) }}{{ role.startswith(('x', 'to')) }}{{ '-'.join(d) }}", "bbaTrueb-a-c"},
    {"{{ d.get('z') }}{{ d.get('z', 1) }}{{ d.z is defined }}{{ nothing.x is undefined }}", "None1FalseTrue"},
    {"{{ missing|default('a') }}{{ ''|d('b', true) }}{{ nothing|default('c') }}{{ missing|length }}", "abNone0"},
    {"{{ d|tojson }}", R"({"b": 1.0, "a": [true, null, "é\n"], "c": {}})"},
    {"{{ d|tojson(separators=(',', ':'), sort_keys=true, ensure_ascii=true) }}",
     R"({"a":[true,null,"\u00e9\n"],"b":1.0,"c":{}})"},
    {"{{ {'a': [1, 2], 'b': []}|tojson(indent=2) }}", "{\n  \"a\": [\n    1,\n    2\n  ],\n  \"b\": []\n}"},
    {"{{ rows|selectattr('k')|map(attribute='k')|map('lower')|join(',') }}", "x,y"},
    {"{{ rows|rejectattr('n', '>', 0)|list }}{{ xs|select('odd')|list }}{{ xs|reject('in', [1])|first }}",
     "[{'n': 0}][3, 1]3"},
    {"{{ xs|sort }}{{ xs|max }}{{ xs|min }}{{ ['a', 'A', 'b']|unique|list }}{{ d|dictsort|last }}",
     "[1, 2, 3]31['a', 'b']('c', {})"},
    {"{{ '12'|int + 2.7|int }} {{ 'x'|int }} {{ 1|float }} {{ -3|abs }} {{ 'a\\n\\nb'|indent(2) }}",
     "14 0 1.0 3 a\n\n  b"},
    {"{{ true is number }}{{ true is integer }}{{ d is sequence }}{{ 1 is sameas true }}{{ 6 is divisibleby 3 }}",
     "TrueFalseTrueFalseTrue"},
    {"{% for x in xs if x > 1 %}{{ loop.index }}/{{ loop.length }}:{{ loop.previtem }}{{ loop.last }} {% endfor %}",
     "1/2:False 2/2:3True "},
    {"{% for k, v in d.items() %}{% if k == 'b' %}{% continue %}{% endif %}{{ k }}{% break %}{% endfor %}", "a"},
    {"{% for x in missing %}a{% else %}b{% endfor %}{{ range(5, 0, -2)|list }}", "b[5, 3, 1]"},
    {"{% set n = 0 %}{% set s = namespace(n=0) %}{% for x in xs %}{% set n = n + x %}{% set s.n = s.n + n %}"
     "{% endfor %}{{ n }} {{ s.n }}",
     "0 6"},
    {"{% set a, b = 1, 2 %}{% set c | trim %} {{ b }}{{ a }} {% endset %}{% filter upper %}x{{ c }}{% endfilter %}",
     "X21"},
    {"{% macro f(n, s='.') %}{{ n }}{{ s }}{{ f(n - 1, s=s) if n }}{% endmacro %}{{ f(1) }}{{ f(1, ',') }}",
     "1.0.1,0,"},
    {"{% if 0 %}a{% elif none %}b{% elif xs %}c{% else %}d{% endif %}{{ dict([('a', 1)], b=2) }}", "c{'a': 1, 'b': 2}"},
    {"{{ strftime_now('%Y')|length }}{{ strftime_now is defined }}", "4True"},
    {"{{ xs * 2 }}{{ 2 * (1,) }}{{ xs * -1 }}{{ 1.5 is odd }}", "[3, 1, 2, 3, 1, 2](1, 1)[]False"},
    {"{{ '<{}{}>'.format(role, 1) }}{{ '{1}{0}{x}{{{0}}}'.format(none, xs, x=2.0) }}", "<tool1>[3, 1, 2]None2.0{None}"},
    {R"({{ ['\u00a0\u200b\u2028é\U000e0001\x7f', missing] }})", R"(['\xa0\u200b\u2028é\U000e0001\x7f', Undefined])"},
    {R"({{ 'a\rb\r\n\x0bc\u2028\x85'.splitlines() }}{{ 'a\r\nb'.splitlines(true) }}{{ 'a\u2029b'|indent(1) }})",
     "['a', 'b', '', 'c', '']['a\\r\\n', 'b']a\n b"},
    {R"({{ '<'|safe + '<\'&">' + '>'|safe }} {{ '<' + '>'|safe|string }} {{ '<'|safe ~ '>' }} {{ '&'|e|escape }})",
     "<&lt;&#39;&amp;&#34;&gt;> &lt;> <> &amp;"},
    {"{{ xs|select('>', 9) and 1 }}{{ []|map('e') and 2 }}{{ {}|items and 3 }}"
     "{{ []|unique is sequence }}{{ xs|reject|list or 4 }}",
     "123False4"},
    {"{{ d['items'] is defined }}{{ {'items': 1}['items'] }}{{ d['item'] is defined }}{{ d['get']('b') }}",
     "True1False1.0"},
    {"{% macro f(a=1) %}{{ a is defined }}{% endmacro %}{{ f(a=missing) }}{{ missing|default(missing) is defined }}",
     "FalseFalse"},
    {R"({{ "it's a_b-c (dE"|title }} {{ 121|replace(1, none) }})", "It's A_b-C (De None2None"},

    // transformers allows none of the rest. Their results come from Jinja without a sandbox, with json.loads as
    // from_json.
    {"{% set s = namespace(q=[]) %}{% for x in xs %}{% set _ = s.q.append(x) %}{% endfor %}"
     "{{ s.q.pop(0) }}{{ s.q.pop() }}{{ s.q }}",
     "32[1]"},
    {"{% set a = [] %}{% set b = a %}{% set c = a|list %}{{ a.append([d.c]) }}"
     "{{ b }}{{ c }}{{ (1,).pop is defined }}",
     "None[[{}]][]False"},
    {"{{ d.a.pop(-2) }}{{ d.a.append(role) }}{{ d.a }}", R"(NoneNone[True, 'é\n', 'tool'])"},
    {R"({{ '{"b": [1, 2.0, null], "a": "\\u00f1"}'|from_json }})", "{'b': [1, 2.0, None], 'a': 'ñ'}"},
};

}  // namespace caravan::test
