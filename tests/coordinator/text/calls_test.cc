#include <algorithm>

#include "coordinator/text/output_decoder.h"
#include "coordinator/text/python_format.h"
#include "tests/coordinator/text/reply_support.h"

namespace caravan::test {
namespace {

using namespace text;

using testing::ElementsAre;
using testing::HasSubstr;

const Json kList =
    Json::parse(R"({"type": "object", "properties": {"path": {"type": "string"}, "depth": {"type": "integer"}}})");

Json WithTools(const Json& more = Json::object()) {
  Json request = {{"tools", {Tool("ls", kList), Tool("ls.all-2", nullptr)}}};
  request.update(more);
  return request;
}

std::string Parse(const char* name, std::string_view output, const Json& request = WithTools()) {
  const Dialect& dialect = DialectNamed(name);
  return Summary(dialect.Parse(Must(dialect.Render(request)), dialect.Encode(output)));
}

TEST(Calls, LongArgumentsAreStreamedAndJoinToTheWhole) {
  std::string text;
  while (text.size() < 10'000) text += "a \"line\" of text, \\ with é, 😀 and <tags>\n";
  const Json arguments = {{"path", text}, {"depth", 2}};
  for (const Dialect& dialect : Dialects()) {
    SCOPED_TRACE(dialect.name);
    const ChatPrompt prompt = Must(dialect.Render(WithTools()));
    Tokens reply = dialect.Reply("Look.", {{"ls.all-2", Json::object()}, {"ls", arguments}});
    EXPECT_TRUE(dialect.Allows(prompt, reply));
    const TextDelta whole = dialect.Parse(prompt, reply);
    ASSERT_EQ(Summary(whole), "why|Look.|ls.all-2 {}|ls " + PythonJson(arguments));
    EXPECT_THAT(whole.calls[0].id, testing::MatchesRegex("call_[0-9A-Za-z]{24}"));
    EXPECT_NE(whole.calls[0].id, whole.calls[1].id);

    reply.resize(reply.size() / 2);
    const std::string half = dialect.Parse(prompt, reply).calls.at(1).arguments;
    EXPECT_GT(half.size(), 4000);
    EXPECT_TRUE(whole.calls[1].arguments.starts_with(half));
  }
}

TEST(Calls, AReplyCutAnywhereShowsNoMarkup) {
  for (const Dialect& dialect : Dialects()) {
    if (dialect.name == "spelled") continue;  // half a tag is text there
    const ChatPrompt prompt = Must(dialect.Render(WithTools()));
    for (Tokens reply = dialect.Reply("Look.", {{"ls", {{"path", "é"}, {"depth", 2}}}}); !reply.empty();
         reply.pop_back()) {
      const std::string summary = Summary(dialect.Parse(prompt, reply));
      if (summary.ends_with('|')) continue;
      EXPECT_TRUE(std::string_view(R"(why|Look.|ls {"path": "é", "depth": 2})").starts_with(summary)) << summary;
    }
  }
}

TEST(Calls, ToolChoiceAndParallelCallsDecideWhatAReplyMayBe) {
  const Json named = {{"type", "function"}, {"function", {{"name", "ls"}}}};
  const Json allowed = {{"type", "allowed_tools"}, {"allowed_tools", {{"mode", "auto"}, {"tools", {named}}}}};
  for (const Dialect& dialect : Dialects()) {
    SCOPED_TRACE(dialect.name);
    const std::pair<std::string, Json> ls = {"ls", Json::object()};
    const std::pair<std::string, Json> all = {"ls.all-2", Json::object()};
    const auto allows = [&](const Json& more) {
      const ChatPrompt prompt = Must(dialect.Render(WithTools(more)));
      std::string verdicts;
      for (const Tokens& reply :
           {dialect.Reply("text"), dialect.Reply("{}"), dialect.Reply("", {ls}), dialect.Reply("", {all}),
            dialect.Reply("", {ls, ls}), dialect.Reply("", {{"rm", Json::object()}}),
            dialect.Reply("", {{"ls", {{"depth", "deep"}}}})}) {
        verdicts += dialect.Allows(prompt, reply) ? 'y' : '-';
      }
      return verdicts;
    };
    EXPECT_EQ(allows({{"tool_choice", "auto"}}), "yyyyy--");
    EXPECT_EQ(allows({{"tool_choice", "none"}}), "yy-----");
    EXPECT_EQ(allows({{"tool_choice", "required"}}), "--yyy--");
    EXPECT_EQ(allows({{"tool_choice", named}}), "--y----");
    EXPECT_EQ(allows({{"tool_choice", allowed}}), "yyy-y--");
    EXPECT_EQ(allows({{"parallel_tool_calls", false}}), "yyyy---");
    EXPECT_EQ(allows({{"response_format", {{"type", "json_object"}}}}), "-yyyy--");
  }
}

TEST(Calls, OpeningTheCallsEndsTheReasoning) {
  for (const auto& [name, output] : std::vector<std::pair<const char*, std::string>>{
           {"kimi-k2",
            "why<|tool_calls_section_begin|><|tool_call_begin|> functions.ls:0 <|tool_call_argument_begin|> {} "
            "<|tool_call_end|><|tool_calls_section_end|>"},
           {"kimi-k2", "why<|tool_call_begin|>functions.ls:0<|tool_call_argument_begin|>{}<|tool_call_end|>"},
           {"kimi-k3",
            R"(why<|open|>tools<|sep|><|open|>call tool="ls" index="1"<|sep|><|open|>json type="object"<|sep|>{})"
            "<|close|>json<|sep|><|close|>call<|sep|>"},
           {"xml", "why<ifm|tool_calls><ifm|tool_call>ls</ifm|tool_call></ifm|tool_calls>"},
       }) {
    EXPECT_EQ(Parse(name, output), "why||ls {}");
    const Dialect& dialect = DialectNamed(name);
    EXPECT_TRUE(dialect.Allows(Must(dialect.Render(WithTools())), dialect.Encode(output))) << output;
  }
}

TEST(Calls, KimiK2IsUnderstoodWhenItImitatesAClientsIds) {
  const auto call = [](const std::string& id, const Json& request) {
    return Parse("kimi-k2", "<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>{}<|tool_call_end|>", request);
  };
  for (const char* id : {"functions_ls_0", "functions.ls:12", "ls:0", "functions.ls"})
    EXPECT_EQ(call(id, WithTools()), "||ls {}");
  EXPECT_EQ(call("functions.ls.all-2:0", WithTools()), "||ls.all-2 {}");
  EXPECT_EQ(call("call00003", {{"tools", {Tool("ls", kList)}}}), "||ls {}");
  EXPECT_EQ(call("call00003", WithTools()),
            "|<|tool_call_begin|>call00003<|tool_call_argument_begin|>{}<|tool_call_end|>");
}

TEST(Calls, KimiK3ParsesAlikeWhateverPartOfAClosingTagIsMissing) {
  const auto closings = [](const std::string& name) {
    return std::vector<std::string>{"<|close|>" + name + "<|sep|>", "<|close|>" + name, "<|close|><|sep|>", ""};
  };
  for (const std::string& argument : closings("argument")) {
    for (const std::string& call : closings("call")) {
      for (const char* separator : {"<|sep|>", ""}) {
        const std::string output = fmt::format(
            R"(why<|open|>response<|sep|>Look.<|open|>tools{0}<|open|>call tool="ls" index="1"{0})"
            R"(<|open|>argument key="path" type="string"{0}a b="c"{1}<|open|>argument key="depth" type="number"{0}2{1}{2})"
            R"(<|open|>call tool="ls" index="2"{0}{2}<|close|>tools<|sep|><|close|>message<|sep|>)",
            separator, argument, call);
        EXPECT_EQ(Parse("kimi-k3", output), R"(why|Look.|ls {"path": "a b=\"c\"", "depth": 2}|ls {})") << output;
      }
    }
  }
}

TEST(Calls, K2HorizonsValuesTakeTheSchemasTypes) {
  const auto typed = [](const char* types, const std::string& text, const std::string& hint = "") {
    const Json request = {{"tools", {Tool("f", Wrapped({{"type", Json::parse(types)}}))}}};
    return Parse("xml_typed",
                 "<ifm|tool_calls><ifm|tool_call>f<ifm|arg_key>v</ifm|arg_key>" + hint + "<ifm|arg_value>" + text +
                     "</ifm|arg_value></ifm|tool_call>",
                 request)
        .substr(4);
  };
  EXPECT_EQ(typed(R"("string")", "12"), R"({"v": "12"})");
  EXPECT_EQ(typed(R"("integer")", "12"), R"({"v": 12})");
  EXPECT_EQ(typed(R"(["string", "integer"])", "12"), R"({"v": 12})");
  EXPECT_EQ(typed(R"(["string", "integer"])", "12", "<ifm|arg_type>string</ifm|arg_type>"), R"({"v": "12"})");
  EXPECT_EQ(typed(R"(["string", "integer"])", "1.5"), R"({"v": "1.5"})");
  EXPECT_EQ(typed(R"(["string", "null"])", "[1]"), R"({"v": "[1]"})");
  EXPECT_EQ(typed(R"(["string", "null"])", ""), R"({"v": ""})");
}

TEST(Calls, AValueThatWouldBeReadAsAnotherAlternativesIsNotAllowed) {
  const Json& sample =
      *std::ranges::find(SchemaCases(), "discriminated", [](const Json& some) { return some["name"]; });
  const Dialect& dialect = DialectNamed("xml");
  const ChatPrompt prompt = Must(dialect.Render({{"tools", {Tool("f", sample["schema"])}}}));
  EXPECT_FALSE(dialect.Allows(prompt, dialect.Reply("", {{"f", {{"kind", "dog"}, {"size", "5"}}}})));
}

// As when generation goes on past a stop token.
TEST(Calls, XmlWhereJsonWasAskedForHasStringValues) {
  EXPECT_EQ(Parse("json",
                  "<ifm|tool_calls><ifm|tool_call>ls<ifm|arg_key>path</ifm|arg_key><ifm|arg_value>a</ifm|arg_value>"
                  "</ifm|tool_call>"),
            R"(||ls {"path": "a"})");
}

TEST(Calls, AMalformedBlockIsContent) {
  const std::string block = "<ifm|tool_calls>\n<ifm|tool_call>rm\n</ifm|tool_call>\n</ifm|tool_calls>";
  EXPECT_EQ(Parse("xml", "why</ifm|think>" + block), "why|" + block);
}

TEST(Calls, TagsThatAReplyQuotesAsTextStayText) {
  const std::string quoted = "</think><|tool_call_begin|><|tool_call_end|><|close|></ifm|arg_value><ifm|tool_calls>";
  for (const Dialect& dialect : Dialects()) {
    const ChatPrompt prompt = Must(dialect.Render(WithTools()));
    const Tokens reply = dialect.Reply(quoted, {{"ls", {{"path", quoted}}}});
    EXPECT_EQ(dialect.Allows(prompt, reply), dialect.name != "spelled");
    if (dialect.name == "spelled") continue;
    EXPECT_EQ(Summary(dialect.Parse(prompt, reply)), fmt::format(R"(why|{0}|ls {{"path": "{0}"}})", quoted));
  }
}

TEST(Calls, StopStringsEndOnlyTheContent) {
  const Dialect& dialect = DialectNamed("kimi-k2");
  const ChatPrompt prompt = Must(dialect.Render(WithTools()));
  OutputDecoder decoder(dialect.model, prompt, {"END"});
  TextDelta whole;
  for (const TokenId token : dialect.Reply("EN", {{"ls", {{"path", "END"}}}})) whole.Append(decoder.Add(token));
  EXPECT_EQ(Summary(whole), R"(why|EN|ls {"path": "END"})");
}

TEST(Calls, WrongToolsAreRefusedWithTheirPlace) {
  const auto render = [](const char* more) { return DialectNamed("kimi-k3").Render(WithTools(Json::parse(more))); };
  EXPECT_THAT(render(R"({"tool_choice": "any"})"), FailsWith("tool_choice: expected auto, none, required"));
  EXPECT_THAT(render(R"({"tool_choice": {"type": "function", "function": {"name": "rm"}}})"),
              FailsWith("tool_choice.function.name: expected the name of one of the tools"));
  EXPECT_THAT(render(R"({"tools": [], "tool_choice": "required"})"), FailsWith("there are no tools"));
  EXPECT_THAT(render(R"({"tools": [{"name": "a b"}]})"), FailsWith("tools[0].function.name: expected 1 to 256"));
  EXPECT_THAT(render(R"({"tools": [{"name": "a", "parameters": "{}"}]})"),
              FailsWith("parameters: expected a JSON Schema"));
  EXPECT_THAT(render(R"({"tools": [{"type": "custom", "custom": {"name": "a"}}]})"), FailsWith("tools[0].type"));
  EXPECT_THAT(render(R"({"parallel_tool_calls": 1})"), FailsWith("parallel_tool_calls: expected true or false"));
  EXPECT_THAT(render(R"({"response_format": {"type": "yaml"}})"), FailsWith("response_format.type"));
}

TEST(Calls, AModelWithoutACallSyntaxRefusesToolsThatItMayCall) {
  const Dialect plain = {"plain", Must(FromGguf(ByteVocabulary({}, {"<|im_end|>"}, "?")))};
  EXPECT_THAT(plain.Render(WithTools()), FailsWith("tools: this model's chat template has no way of calling tools"));
  EXPECT_OK(plain.Render(WithTools({{"tool_choice", "none"}})));
}

TEST(Calls, K2HorizonTakesToolsThatItsTemplateAloneRefuses) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Dialect horizon = {"xml", ReferenceModel("fixtures/k2-horizon-tiny-mxfp8")};
  const Json undeclared = {{"type", "object"}, {"required", {"lost"}}};
  const ChatPrompt prompt = Must(horizon.Render({{"tools", {Tool("a", nullptr), Tool("b", Wrapped(undeclared))}}}));
  EXPECT_THAT(Must(horizon.model.tokenizer->Decode(prompt.tokens)), HasSubstr("`lost`"));
}

// The real templates write a past turn's calls as the models write them.
TEST(Calls, WhatTheRealFormatsRenderIsAllowedAndParsed) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Json arguments = {{"path", "a \"b\"\n"}, {"depth", 2}};
  const Json call = {{"id", "x"}, {"function", {{"name", "ls"}, {"arguments", arguments}}}};
  const Json answer = {
      {"role", "assistant"}, {"reasoning_content", "why"}, {"content", "Look."}, {"tool_calls", {call, call}}};
  for (const auto& [folder, format] :
       {std::pair("fixtures/kimi-k2-tiny-int4", ""), std::pair("models/kimi-k3", ""),
        std::pair("fixtures/k2-horizon-tiny-mxfp8", "xml"), std::pair("fixtures/k2-horizon-tiny-mxfp8", "xml_typed"),
        std::pair("fixtures/k2-horizon-tiny-mxfp8", "json")}) {
    SCOPED_TRACE(fmt::format("{} {}", folder, format));
    const Dialect dialect = {folder, ReferenceModel(folder), {{"tool_call_format", format}}};
    Json request = WithTools({{"messages", {{{"role", "user"}, {"content", "?"}}}}});
    const ChatPrompt first = Must(dialect.Render(request));
    request["messages"].push_back(answer);
    const ChatPrompt next = Must(dialect.Render(request));

    ASSERT_TRUE(std::equal(first.tokens.begin(), first.tokens.end(), next.tokens.begin()));
    ASSERT_EQ(next.turn_ends.size(), first.turn_ends.size() + 1);
    const Tokens reply(next.tokens.begin() + std::ssize(first.tokens), next.tokens.begin() + next.turn_ends.back() - 1);
    EXPECT_TRUE(dialect.Allows(first, reply));
    EXPECT_EQ(Summary(dialect.Parse(first, reply)), fmt::format("why|Look.|ls {0}|ls {0}", PythonJson(arguments)));
  }
}

TEST(Calls, KimiK3sTurnEndsLeaveOutTheNotesThatTheNextPromptLacks) {
  const Dialect& dialect = DialectNamed("kimi-k3");
  const ChatPrompt prompt = Must(dialect.Render(WithTools({{"tool_choice", "required"}})));
  EXPECT_EQ(prompt.turn_ends, Must(dialect.Render(WithTools())).turn_ends);
  Tokens last;
  for (const int end : prompt.turn_ends) last.push_back(prompt.tokens[end - 1]);
  const TokenId stop = dialect.model.stop_tokens[0];
  EXPECT_THAT(last, ElementsAre(stop, stop, stop));
}

}  // namespace
}  // namespace caravan::test
