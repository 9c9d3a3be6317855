// Call syntaxes and reasoning markers that are learned from templates.
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <map>
#include <set>

#include "coordinator/text/output_decoder.h"
#include "coordinator/text/python_format.h"
#include "model/checkpoint.h"
#include "tests/coordinator/text/template_support.h"

namespace caravan::test {
namespace {

using namespace model;
using namespace text;

using testing::HasSubstr;
using testing::Not;

const std::map<std::string, std::string> kSyntaxes = {
    {"bare_json", R"({"name": "NAME", "parameters": {...}}, one call in a reply)"},
    {"granite", R"(<tool_call>[{"name": "NAME", "arguments": {...}}])"},
    {"json_in_tags", R"(<tool_call>{"name": "NAME", "arguments": {...}}</tool_call>)"},
    {"json_list", R"([TOOL_LIST] [{"name": "NAME", "arguments": {...}, "id": "ID"}])"},
    {"key_value_tags", "<tool_call>NAME<key>KEY</key><value>VALUE</value></tool_call>"},
    {"name_and_id", "[TOOL]NAME[ID]ID[JSON]{...}"},
    {"name_as_key", R"(<tools>[{"NAME": {...}}]</tools>)"},
    {"name_before_json", "<｜tools｜><｜tool｜>function<｜sep｜>NAME ```json{...}```<｜/tool｜><｜/tools｜>"},
    {"nested_tags",
     R"(｜NS｜<tool_calls>｜NS｜<call name="NAME">｜NS｜<KEY>VALUE｜NS｜</KEY>｜NS｜</call>｜NS｜</tool_calls>)"},
    {"padded_values", "<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>"},
    {"typed_attributes",
     R"(<｜NS｜calls><｜NS｜call name="NAME"><｜NS｜arg name="KEY" text="TYPE">VALUE</｜NS｜arg></｜NS｜call></｜NS｜calls>)"},
};

const Json kList =
    Json::parse(R"({"type": "object", "properties": {"path": {"type": "string"}, "depth": {"type": "integer"}}})");

Json WithTools(const Json& more = Json::object()) {
  Json request = {{"tools", {Tool("ls", kList), Tool("ls.all", nullptr)}}};
  request.update(more);
  return request;
}

Json WithValue(const char* schema) { return {{"tools", {Tool("f", Wrapped(Json::parse(schema)))}}}; }

Dialect Sample(std::string_view name, TagTokens tag_tokens = TagTokens::kSome) {
  return ModelOfTemplate(SampleTemplate(name), tag_tokens);
}

// The summary of `output`, after a "!" if the constraint does not allow it.
std::string Read(const Dialect& dialect, std::string_view output, const Json& request = WithTools()) {
  const ChatPrompt prompt = Must(dialect.Render(request));
  const Tokens reply = dialect.Encode(output);
  return (prompt.constraint == nullptr || dialect.Allows(prompt, reply) ? "" : "!") +
         Summary(dialect.Parse(prompt, reply));
}

std::string PromptText(const Dialect& dialect, const Json& request) {
  return Must(dialect.model.tokenizer->Decode(Must(dialect.Render(request)).tokens));
}

// A question, an answer with two calls, and their results in the other order.
Json AfterTwoCalls() {
  const Json answer = AssistantMessage("Look.", {{"ls", {{"path", "a"}}}, {"ls.all", Json::object()}});
  const auto result = [&](int call, const char* content) {
    return Json{{"role", "tool"}, {"tool_call_id", answer["tool_calls"][call]["id"]}, {"content", content}};
  };
  return WithTools({{"messages", {{{"role", "user"}, {"content", "?"}}, answer, result(1, "B"), result(0, "A")}}});
}

class EachSyntax : public testing::TestWithParam<std::pair<const std::string, std::string>> {
 protected:
  const std::string& name() const { return GetParam().first; }
};

INSTANTIATE_TEST_SUITE_P(Templates, EachSyntax, testing::ValuesIn(kSyntaxes),
                         [](const auto& test) { return test.param.first; });

TEST_P(EachSyntax, IsLearnedAndRoundTrips) {
  EXPECT_EQ(Must(CheckTemplate(SampleTemplate(name()))), GetParam().second);
}

TEST_P(EachSyntax, ToolChoiceAndParallelCallsDecideWhatAReplyMayBe) {
  const Json named = {{"type", "function"}, {"function", {{"name", "ls"}}}};
  const std::pair<std::string, Json> ls = {"ls", Json::object()};
  for (const TagTokens tag_tokens : kAllTagTokens) {
    const Dialect dialect = Sample(name(), tag_tokens);
    std::vector<Tokens> replies;
    for (const Json& message : {AssistantMessage("text", {}), AssistantMessage("{}", {}), AssistantMessage("", {ls}),
                                AssistantMessage("", {{"ls.all", Json::object()}}), AssistantMessage("", {ls, ls})}) {
      replies.push_back(RenderedReply(dialect, WithTools(), message));
    }
    if (name() == "bare_json") replies.pop_back();  // its template renders two calls as two turns
    const auto expect = [&](const Json& more, std::string_view expected) {
      const ChatPrompt prompt = Must(dialect.Render(WithTools(more)));
      std::string verdicts;
      for (const Tokens& reply : replies) verdicts += dialect.Allows(prompt, reply) ? 'y' : '-';
      EXPECT_EQ(verdicts, expected.substr(0, replies.size()))
          << more << " in vocabulary " << static_cast<int>(tag_tokens);
    };
    expect({{"tool_choice", "auto"}}, "yyyyy");
    expect({{"tool_choice", "none"}}, "yy---");
    expect({{"tool_choice", "required"}}, "--yyy");
    expect({{"tool_choice", named}}, "--y--");
    expect({{"parallel_tool_calls", false}}, "yyyy-");
    expect({{"response_format", {{"type", "json_object"}}}}, "-yyyy");
  }
}

TEST_P(EachSyntax, ALongStringIsStreamedAndACutReplyShowsNoMarkup) {
  const Dialect dialect = Sample(name(), TagTokens::kSpecial);
  const ChatPrompt prompt = Must(dialect.Render(WithTools()));
  const Json arguments = {{"depth", 2}, {"path", "é" + std::string(100, 'a')}};
  std::set<std::string> seen;
  for (Tokens reply = RenderedReply(dialect, WithTools(), AssistantMessage("", {{"ls", arguments}})); !reply.empty();
       reply.pop_back()) {
    const TextDelta parsed = dialect.Parse(prompt, reply);
    // Until a bare call has named its tool, it is text, and so is the "<" before a namespace token.
    // So is the start of Granite's marker, which has no token.
    const bool in_text_marker = name() == "granite" && std::string_view("<tool_call>").starts_with(parsed.content);
    if ((name() != "bare_json" && !in_text_marker) || !parsed.calls.empty()) {
      EXPECT_EQ(parsed.content.find_first_not_of("\n<"), std::string::npos) << parsed.content;
    }
    if (parsed.calls.empty()) continue;
    EXPECT_TRUE(PythonJson(arguments).starts_with(parsed.calls[0].arguments)) << parsed.calls[0].arguments;
    seen.insert(parsed.calls[0].arguments);
  }
  EXPECT_GT(seen.size(), 100);
}

// Whatever a strict schema's grammar lets through must parse to JSON that the schema's plain JSON grammar takes too.
TEST_P(EachSyntax, RandomWalksMeetNoDeadEndAndGiveValidValues) {
  const std::vector<std::string> words = {
      "\"}",      "\",",          "},",          "\n<",  "</",    ">\n",  "><",   "\">",  "a<", "</key>",
      "</value>", "</parameter>", "</function>", "arg>", "item>", "True", "None", "null", "10"};
  const Dialect& json = DialectNamed("kimi-k2");
  std::vector<Dialect> dialects;
  for (const TagTokens tag_tokens : {TagTokens::kSpecial, TagTokens::kSome}) {
    Dialect& dialect = dialects.emplace_back(ModelOfTemplate(SampleTemplate(name()), tag_tokens, words));
    for (TokenId token = 256; token < dialect.model.tokenizer->size(); ++token) dialect.more_closers.push_back(token);
    dialect.more_closers.push_back('>');
  }
  int walks = 0;
  int finished = 0;
  for (const Json& sample : SchemaCases()) {
    std::mt19937 random(++walks);
    SCOPED_TRACE(fmt::format("{}, seed {}", StringOf(sample["name"]), walks));
    const Dialect& dialect = dialects[walks % 2];
    const bool whole = sample["valid"].back().is_object() && !sample["schema"].contains("enum");
    const Json schema = whole ? sample["schema"] : Wrapped(sample["schema"]);
    Json request = Requiring(schema);
    request["parallel_tool_calls"] = false;
    const ChatPrompt prompt = Must(dialect.Render(request));
    const std::optional<Tokens> reply = dialect.Walk(prompt, 250, random);
    if (!reply) continue;
    ++finished;
    const TextDelta parsed = dialect.Parse(prompt, *reply);
    ASSERT_EQ(parsed.calls.size(), 1) << Must(dialect.model.tokenizer->Decode(*reply));
    const std::string& text = parsed.calls[0].arguments;
    ASSERT_TRUE(Json::accept(text)) << text;
    EXPECT_FALSE(HasRepeatedKey(text)) << text;
    EXPECT_TRUE(json.Allows(Must(json.Render(SchemaFormat(schema))), json.Reply(text))) << text;
  }
  EXPECT_GT(finished, walks / 2);
}

TEST(Templates, WhitespaceBeforeTheReasoningStillOpensIt) {
  for (const TagTokens tag_tokens : kAllTagTokens) {
    const Dialect dialect = Sample("key_value_tags", tag_tokens);
    EXPECT_EQ(Read(dialect, "\n<think>why</think>\nSo.", Json::object()), "why|So.");
    EXPECT_EQ(Read(dialect, "\n<think>why</think>\n{}", SchemaFormat(Json::object())), "why|{}");
    EXPECT_EQ(
        Read(dialect, " \n<think>why</think>\n<tool_call>ls\n</tool_call>", WithTools({{"tool_choice", "required"}})),
        "why||ls {}");
    EXPECT_EQ(Read(dialect, "\n So <think>", Json::object()), "|\n So <think>");
    EXPECT_EQ(Read(dialect, "\n", Json::object()), "|\n");
  }
}

TEST(Templates, ReasoningMarkersComeFromATurnOrFromTheGenerationPrompt) {
  EXPECT_EQ(Read(Sample("nested_tags"), "<ns:think>why</ns:think>\nSo."), "why|\nSo.");
  EXPECT_EQ(Read(Sample("nested_tags"), "</ns:think>So."), "|So.");
  EXPECT_EQ(Read(Sample("name_before_json"), "why</think>\n\nSo."), "why|So.");
  EXPECT_EQ(Read(Sample("json_list"), "<think>why</think>"), "|<think>why</think>");
  const Dialect mentioning = ModelOfTemplate("Reason within [THINK] and [/THINK].", TagTokens::kSpecial);
  EXPECT_EQ(Read(mentioning, "[THINK]why[/THINK]So.", Json::object()), "why|So.");
}

TEST(Templates, ReasoningMayLieBetweenPhrases) {
  const Dialect dialect = ModelOfTemplate(
      "{% for m in messages %}<|{{ m.role }}|>{{ m.reasoning_content ~ '\\nANSWER:\\n' if m.reasoning_content }}"
      "{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|>My steps:\\n' if add_generation_prompt }}",
      TagTokens::kSpecial);
  EXPECT_EQ(Read(dialect, "why ANSWER:\nSo.", Json::object()), "why |So.");
}

TEST(Templates, WhitespaceThatATemplatePutsBeforeCallsIsNotContent) {
  const std::string call = R"(<tool_call>{"name":"ls","arguments":{}}</tool_call>)";
  EXPECT_EQ(Read(Sample("json_in_tags"), "a \nb\n\n" + call), "|a \nb|ls {}");
  EXPECT_EQ(Read(Sample("json_in_tags"), "a\n\n"), "|a\n\n");
  EXPECT_EQ(Read(Sample("name_and_id"), "a\n[TOOL]ls[ID]x1[JSON]{}"), "|a\n|ls {}");
}

TEST(Templates, BareJsonIsACallOnlyAtTheStartAndIfItNamesATool) {
  const Dialect dialect = Sample("bare_json");
  const std::string call = R"({"name": "ls", "parameters": {}})";
  EXPECT_EQ(Read(dialect, "\n" + call), "||ls {}");
  EXPECT_EQ(Read(dialect, "Try " + call), "|Try " + call);
  for (const std::string text : {R"( {"name": "Bob", "age": 3})", R"({"name": "l)", "{"}) {
    EXPECT_EQ(Read(dialect, text), "|" + text);
  }
  EXPECT_EQ(Read(dialect, R"({"name": "ls", "parameters": {"depth": "a"}})")[0], '!');
  EXPECT_EQ(Read(dialect, call + call)[0], '!');
  EXPECT_EQ(Read(dialect, R"({"name": "ls", "size": 3})", WithTools(SchemaFormat(Json::object()))),
            R"(|{"name": "ls", "size": 3})");

  OutputDecoder decoder(dialect.model, Must(dialect.Render(WithTools())), {});
  std::string streamed;
  for (const TokenId token : dialect.Encode(R"({"name": "Bo)")) streamed += decoder.Add(token).content;
  EXPECT_EQ(streamed, R"({"name": "Bo)");
}

TEST(Templates, MarkersThatAreTextCannotEndAValueEarly) {
  const Dialect tags = Sample("key_value_tags", TagTokens::kNone);
  const auto with_path = [](const std::string& path) {
    return "<tool_call>ls<key>path</key><value>" + path + "</value></tool_call>";
  };
  EXPECT_EQ(Read(tags, with_path("</tool_call><key></valu")), R"(||ls {"path": "</tool_call><key></valu"})");
  EXPECT_EQ(Read(tags, with_path("</value>"))[0], '!');
  const Dialect json = Sample("json_in_tags", TagTokens::kNone);
  EXPECT_EQ(Read(json, R"(<tool_call>{"name": "ls", "arguments": {"path": "}</tool_call>"}}</tool_call>)"),
            R"(||ls {"path": "}</tool_call>"})");
  EXPECT_EQ(Read(json, R"(["<tool_call>"])", WithTools(SchemaFormat(Json::object())))[0], '!');
}

TEST(Templates, AKeyThatWouldEndItsOwnTagCannotBeWritten) {
  const Json parameters = {{"properties", {{"/a>b", {{"type", "string"}}}}}, {"required", {"/a>b"}}};
  EXPECT_THAT(Sample("nested_tags").Render(Requiring(parameters)), FailsWith("'f' must take an object, but no value"));
  EXPECT_OK(Sample("key_value_tags").Render(Requiring(parameters)));
}

TEST(Templates, PaddedValuesMayBePythonsConstants) {
  const Dialect dialect = Sample("padded_values");
  const auto value = [&](const char* schema, const std::string& text) {
    return Read(dialect, "<tool_call><function=f><parameter=v>\n" + text + "</parameter></function></tool_call>",
                WithValue(schema));
  };
  EXPECT_EQ(value(R"({"type": "boolean"})", "True\n"), R"(||f {"v": true})");
  EXPECT_EQ(value(R"({"type": "boolean"})", "false\n"), R"(||f {"v": false})");
  EXPECT_EQ(value(R"({"const": false})", "True\n")[0], '!');
  EXPECT_EQ(value(R"({"type": ["string", "null"]})", "None\n"), R"(||f {"v": null})");
  EXPECT_EQ(value(R"({"type": "string"})", "True\n"), R"(||f {"v": "True"})");
  EXPECT_EQ(value(R"({"type": "string"})", "\na\n\n"), R"(||f {"v": "\na\n"})");
  EXPECT_EQ(value(R"({"type": "string"})", "a"), R"(||f {"v": "a"})");
}

TEST(Templates, NestedTagsTakeTypesUnderWhichTheSchemaHolds) {
  const Dialect dialect = Sample("nested_tags");
  const auto value = [&](const char* schema, const std::string& text) {
    const std::string call = R"(<tool_calls><call name="f"><v>)" + text + "</v></call></tool_calls>";
    return Read(dialect, absl::StrReplaceAll(call, {{"<", "｜NS｜<"}}), WithValue(schema));
  };
  EXPECT_EQ(value("{}", "<item>1</item><item><a>x</a></item>"), R"(||f {"v": [1, {"a": "x"}]})");
  EXPECT_EQ(value(R"({"type": "array", "items": {"type": "string"}})", "<item>1</item>"), R"(||f {"v": ["1"]})");
  EXPECT_EQ(value(R"({"type": "object"})", "<item>1</item>"), R"(||f {"v": {"item": 1}})");
  EXPECT_EQ(value(R"({"type": "array"})", ""), R"(||f {"v": []})");
  EXPECT_EQ(value(R"({"type": ["null", "string"]})", ""), R"(||f {"v": ""})");
  EXPECT_EQ(value(R"({"type": ["null", "integer"]})", ""), R"(||f {"v": null})");
  EXPECT_EQ(value(R"({"type": "integer"})", "x"), R"(!||f {"v": "x"})");
  const char* either = R"({"anyOf": [
      {"type": "object", "properties": {"n": {"type": "integer"}, "kind": {"const": "count"}}, "required": ["kind"]},
      {"type": "object", "properties": {"n": {"type": "string"}, "kind": {"const": "name"}}, "required": ["kind"]}]})";
  EXPECT_EQ(value(either, "<n>5</n><kind>name</kind>"), R"(||f {"v": {"n": "5", "kind": "name"}})");
  EXPECT_EQ(value(either, "<n>5</n><kind>count</kind>"), R"(||f {"v": {"n": 5, "kind": "count"}})");
}

TEST(Templates, EarlierCallsReachEachTemplateInTheShapeThatItTakes) {
  EXPECT_THAT(PromptText(Sample("bare_json"), AfterTwoCalls()),
              HasSubstr(R"("parameters": {"path": "a"}}<|end|><|tool|>A<|end|>)"
                        R"(<|assistant|>{"name": "ls.all", "parameters": {}}<|end|><|tool|>B<|end|>)"));
  EXPECT_THAT(PromptText(Sample("json_list"), AfterTwoCalls()),
              HasSubstr(R"("id": "call00001"}]<|end|><|tool|>call00001=B<|end|><|tool|>call00000=A<|end|>)"));
  EXPECT_THAT(PromptText(Sample("name_before_json"), AfterTwoCalls()),
              HasSubstr("<|assistant|><｜tools｜><｜tool｜>function<｜sep｜>ls\n```json\n{\"path\": \"a\"}\n```"));
}

TEST(Templates, GranitesEarlierCallsAreWrittenIntoTheContent) {
  EXPECT_THAT(PromptText(Sample("granite"), AfterTwoCalls()),
              HasSubstr(R"(<|end_of_role|>Look.<tool_call>[{"name": "ls", "arguments": {"path": "a"}}, )"
                        R"({"name": "ls.all", "arguments": {}}]<|end|>)"));
  const Dialect newer = ModelOfTemplate(SampleTemplate("granite") + "{# <|start_of_cite|> #}", TagTokens::kSpecial);
  const TokenId marker = *newer.model.tokenizer->FindControl("<|tool_call|>");
  EXPECT_EQ(std::ranges::count(Must(newer.Render(AfterTwoCalls())).tokens, marker), 2);
}

TEST(Templates, CallsMayBeginAsTrainedModelsBeginThem) {
  const std::pair<const char*, std::string> replies[] = {
      {"granite", R"(<|tool_call|>[{"name": "ls", "arguments": {"depth": 1}}])"},
      {"bare_json", R"({"type": "function", "name": "ls", "parameters": {"depth": 1}})"},
      {"padded_values", "<function=ls>\n<parameter=depth>\n1\n</parameter>\n</function>\n</tool_call>"},
  };
  for (const TagTokens tag_tokens : kAllTagTokens) {
    for (const auto& [name, reply] : replies) {
      SCOPED_TRACE(reply);
      const Dialect dialect = Sample(name, tag_tokens);
      EXPECT_EQ(Read(dialect, reply), R"(||ls {"depth": 1})");
      EXPECT_EQ(Read(dialect, reply, WithTools({{"tool_choice", "required"}})), R"(||ls {"depth": 1})");
      EXPECT_EQ(Read(dialect, absl::StrReplaceAll(reply, {{"1", "[]"}}))[0], '!');
    }
    const std::string json = R"({"name": "ls", "arguments": {}})";
    EXPECT_EQ(Read(Sample("json_in_tags", tag_tokens), json), "|" + json);
  }
}

TEST(Templates, ReasoningMayQuoteTheCallMarkerIfThereAreNoTools) {
  for (const TagTokens tag_tokens : {TagTokens::kSome, TagTokens::kNone}) {
    EXPECT_EQ(Read(Sample("key_value_tags", tag_tokens), "<think>A <tool_call> tag</think>So.", Json::object()),
              "A <tool_call> tag|So.");
  }
}

TEST(Templates, AResultGetsTheRoleThatItsTemplateRenders) {
  const auto showing = [](const std::string& role) {
    const std::string loop = "{% for m in messages if m.role in ['user', 'assistant', '" + role + "'] %}";
    return ModelOfTemplate(absl::StrReplaceAll(SampleTemplate("granite"), {{"{% for m in messages %}", loop}}),
                           TagTokens::kSome);
  };
  EXPECT_THAT(PromptText(showing("tool_response"), AfterTwoCalls()), HasSubstr("tool_response<|end_of_role|>A<|end|>"));
  EXPECT_THAT(showing("system").Render(WithTools()), FailsWith("it does not render a tool's result"));
}

TEST(Templates, SystemMessagesAreMergedOnlyIfTheTemplateWouldLoseOne) {
  const Json request = Json::parse(R"({"messages": [{"role": "system", "content": "A"},
      {"role": "developer", "content": "B"}, {"role": "user", "content": "?"}, {"role": "system", "content": "C"}]})");
  const auto prompt = [&](const std::string& condition) {
    const std::string source =
        "{% for m in messages %}{% if " + condition + " %}({{ m.content }}){% endif %}{% endfor %}";
    return PromptText(ModelOfTemplate(source, TagTokens::kNone), request);
  };
  EXPECT_EQ(prompt("true"), "(A)(B)(?)(C)");
  EXPECT_EQ(prompt("loop.first or m.role != 'system'"), "(A\nB\nC)(?)");
  EXPECT_EQ(prompt("loop.first or m.role not in ['system', 'developer']"), "(A\nB\nC)(?)");
  EXPECT_EQ(prompt("m.role != 'developer'"), "(A)(B)(?)(C)");
}

TEST(Templates, AnEarlierCallHasItsNameFirstInWhateverOrderTheClientSentIt) {
  const Json request = Json::parse(R"({"messages": [{"role": "assistant",
      "tool_calls": [{"id": "a", "function": {"arguments": "{}", "name": "ls"}}]}]})");
  const Dialect dialect =
      ModelOfTemplate("{{ messages[0].tool_calls[0].function | list | join(' ') }}", TagTokens::kNone);
  EXPECT_EQ(PromptText(dialect, request), "name arguments");
}

TEST(Families, Qwen3SamplesAsItsPublisherAdvisesUnlessTheCheckpointSaysOtherwise) {
  Metadata::Values keys = ByteVocabulary({}, {"<|quad_start|>", "<think>"}, "");
  keys["general.sampling.top_k"] = int64_t{7};
  const SamplingParams sampling = Must(FromGguf(keys)).sampling;
  EXPECT_EQ(std::tuple(sampling.temperature, sampling.top_k, sampling.top_p), std::tuple(0.6F, 7, 0.95F));
  EXPECT_EQ(Must(FromGguf(ByteVocabulary({}, {"<|quad_start|>"}, ""))).sampling.temperature, 1);
}

TEST(Templates, ToolsThatATemplateLeavesOutAreAddedToTheSystemMessage) {
  const Dialect dialect = Sample("name_before_json");
  const Json messages =
      Json::parse(R"([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "?"}])");
  EXPECT_THAT(
      PromptText(dialect, WithTools({{"messages", messages}})),
      testing::AllOf(testing::StartsWith("<|system|>Be brief.\n\n# Tools"), HasSubstr(PythonJson(Tool("ls", kList))),
                     HasSubstr("<｜sep｜>tool_name\n```json\n{\"parameter_name\": \"value\"}")));
  EXPECT_THAT(PromptText(dialect, WithTools()), testing::StartsWith("<|system|># Tools"));
  EXPECT_EQ(PromptText(dialect, {{"messages", messages}}),
            "<|system|>Be brief.<|end|><|user|>?<|end|><|assistant|><think>\n");
  EXPECT_THAT(PromptText(Sample("json_list"), WithTools()), Not(HasSubstr("# Tools")));
}

TEST(Templates, CallsThatCannotBeFollowedAreRefusedWithTheReason) {
  const auto refusal = [](const std::string& content, const std::string& call) {
    const std::string source = "{% for m in messages %}<|{{ m.role }}|>" + content + "{% for c in m.tool_calls %}" +
                               "{% set name = c.function.name %}{% set arguments = c.function.arguments %}" + call +
                               "{% endfor %}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";
    return ModelOfTemplate(source, TagTokens::kSpecial).Render(WithTools());
  };
  const std::string content = "{{ m.content }}";
  const std::string json = "<call>{{ name }}<json>{{ arguments | tojson }}</call>";
  EXPECT_OK(refusal(content, json));
  EXPECT_THAT(refusal(content, ""), FailsWith("it does not render an assistant's tool calls"));
  EXPECT_THAT(refusal(content, "{{ raise_exception('no calls') }}"),
              FailsWith("it fails on a sample conversation with tools: "));
  EXPECT_THAT(refusal(content, "<call>{{ arguments | tojson }}{{ name }}</call>"),
              FailsWith("name and then its arguments"));
  EXPECT_THAT(refusal(content, "{{ name }}{{ arguments | tojson }}"),
              FailsWith("it does not mark the start of each call"));
  EXPECT_THAT(refusal(content, "<call>{{ name }}({% for k, v in arguments.items() %}{{ k }}={{ v }},{% endfor %})"),
              FailsWith("neither as JSON nor in tags"));
  EXPECT_THAT(refusal("{{ 'final<body>' ~ m.content if m.content }}", json), FailsWith("to a channel or a recipient"));
  EXPECT_THAT(refusal(content + "{{ '<call>' if m.content }}", json), FailsWith("a plain answer"));
  EXPECT_THAT(refusal(content,
                      "<call>{{ name }}{% for k, v in arguments.items() %}<k>{{ k }}<v>"
                      "{{ v | replace('&', '&amp;') if v is string else v | tojson }}</v>{% endfor %}</call>"),
              FailsWith("with a string with quotes, angle brackets and a line break does not parse back"));
}

TEST(Templates, AModelDescribesItsToolsInOneLine) {
  EXPECT_EQ(Sample("name_and_id").model.DescribeTools(), "[TOOL]NAME[ID]ID[JSON]{...}");
  EXPECT_EQ(ModelOfTemplate("{{ messages | map(attribute='content') | join }}", TagTokens::kNone).model.DescribeTools(),
            "none: the checkpoint's chat template: it does not render an assistant's tool calls");
  EXPECT_THAT(ByteKimiK3().DescribeTools(), testing::StartsWith("<|open|>call tool=\"NAME\""));
}

TEST(Templates, ACheckpointsTemplateForToolsIsUsedWhenThereAreTools) {
  Metadata::Values keys = ByteVocabulary({}, {"<|end|>", "<|im_end|>"}, "plain {{ messages[0].content }}\n");
  keys["tokenizer.chat_template.tool_use"] =
      absl::StrReplaceAll(SampleTemplate("name_and_id"), {{"<|end|>", "<|im_end|>"}});
  const Dialect dialect = {"two templates", Must(FromGguf(keys))};
  EXPECT_EQ(PromptText(dialect, Json::object()), "plain ?");
  EXPECT_THAT(PromptText(dialect, WithTools()), testing::EndsWith("<|user|>?<|im_end|><|assistant|>"));
  EXPECT_EQ(Read(dialect, "[TOOL]ls[ID]1[JSON]{}"), "||ls {}");
}

TEST(ChatTemplateSetting, ReplacesTheCheckpointsTemplate) {
  const auto load = [](const std::vector<std::string>& controls, const std::string& replacement) {
    return LoadTextModel({"made-up.gguf", std::make_shared<const Metadata>(ByteVocabulary({}, controls, "own"))},
                         replacement);
  };
  const std::string source = absl::StrReplaceAll(SampleTemplate("name_and_id"), {{"<|end|>", "<|im_end|>"}});
  const Dialect replaced = {"replaced", Must(load({"<|im_end|>"}, source))};
  EXPECT_EQ(PromptText(replaced, Json::object()), "<|user|>?<|im_end|><|assistant|>");
  EXPECT_EQ(Read(replaced, "[TOOL]ls[ID]1[JSON]{}"), "||ls {}");
  const Dialect kimi_k3 = {
      "k3", Must(load({"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"}, "> {{ messages[0].content }}"))};
  EXPECT_EQ(PromptText(kimi_k3, Json::object()), "> ?");

  EXPECT_THAT(load({}, "model: a.gguf"), FailsWith("the chat_template leaves a user's message out of the prompt"));
  EXPECT_THAT(load({}, "\n{{ missing.field }}"), FailsWith("the chat_template: line 2: 'missing' is undefined"));
}

}  // namespace
}  // namespace caravan::test
