#include <algorithm>

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/jinja/template.h"
#include "tests/coordinator/text/text_support.h"

namespace caravan::test {
namespace {

using namespace text;

using testing::HasSubstr;

std::string PromptText(const TextModel& model, const Json& request) {
  const StatusOr<Tokens> tokens = TokenizeChat(model, request);
  return tokens.ok() ? Must(model.tokenizer->Decode(*tokens)) : tokens.status().ToString();
}

Json AsRequest(Json sample) {
  sample["chat_template_kwargs"] = Json(sample["kwargs"]);
  return sample;
}

TextModel WithTemplate(const std::string& source, const std::vector<std::string>& controls = {}) {
  return Must(FromGguf(ByteVocabulary({}, controls, source)));
}

TEST(Chat, KimiK2MatchesMoonshot) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TextModel model = ReferenceModel("models/kimi-k2");
  const std::vector<Json> cases = ReferenceCases("models/kimi-k2/chat-cases.jsonl");
  ASSERT_EQ(cases.size(), 17);
  for (const Json& sample : cases) {
    SCOPED_TRACE(StringOf(sample["name"]));
    const StatusOr<ChatPrompt> prompt = RenderChat(model, AsRequest(sample));
    if (sample["name"] == "image-part") {
      EXPECT_THAT(prompt, FailsWith("messages[0].content[0]: 'image_url' is not supported"));
      continue;
    }
    ASSERT_EQ(PromptText(model, AsRequest(sample)), StringOf(sample["prompt"]));
    EXPECT_EQ(prompt->tokens, sample["ids"].get<Tokens>());
    EXPECT_EQ(prompt->in_reasoning, StringOf(sample["prompt"]).ends_with("<think>"));
  }
}

TEST(Chat, KimiK3MatchesMoonshot) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TextModel model = ReferenceModel("models/kimi-k3");
  const std::vector<Json> cases = ReferenceCases("models/kimi-k3/chat-cases.json");
  ASSERT_EQ(cases.size(), 38);
  for (const Json& sample : cases) {
    SCOPED_TRACE(StringOf(sample["name"]));
    Json request = sample["request"];
    if (request.contains("image_prompts")) continue;
    const Json options = {{"thinking", request.value("thinking", true)},
                          {"thinking_effort", Member(request, "thinking_effort")}};
    request["chat_template_kwargs"] = options;
    ASSERT_EQ(PromptText(model, request), StringOf(sample["text"]));
    EXPECT_EQ(Must(TokenizeChat(model, request)), sample["ids"].get<Tokens>());
  }
}

TEST(Chat, K2HorizonsTemplateRunsAsInTransformers) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const auto parsed = Must(jinja::Template::Parse(ReadFile(ReferencePath("models/k2-horizon/chat_template.jinja"))));
  const TextModel model = ReferenceModel("fixtures/k2-horizon-tiny-mxfp8");
  const std::vector<Json> cases = ReferenceCases("models/k2-horizon/chat-cases.jsonl");
  ASSERT_EQ(cases.size(), 18);
  for (const Json& sample : cases) {
    SCOPED_TRACE(StringOf(sample["name"]));
    Json variables = sample;
    variables.update(sample["kwargs"]);
    const StatusOr<MarkedText> text = parsed.Render({{{"bos_token", "<|ifm|begin_of_text|>"}}, variables, {}});
    if (sample.contains("error")) {
      EXPECT_THAT(text, FailsWith(StringOf(sample["error"])));
      // What the template alone cannot take is mended first, except for an effort that it does not have.
      EXPECT_EQ(RenderChat(model, AsRequest(sample)).ok(), sample["name"] != "error_effort");
      continue;
    }
    EXPECT_EQ(Must(text).str(), StringOf(sample["prompt"]));
    const ChatPrompt prompt = Must(RenderChat(model, AsRequest(sample)));
    EXPECT_EQ(prompt.in_reasoning, IsTrue(sample["add_generation_prompt"]));
    if (sample["name"] == "content_parts_dropped") {
      EXPECT_THAT(PromptText(model, AsRequest(sample)), HasSubstr("This text is lost."));
    } else {
      EXPECT_EQ(prompt.tokens, Must(model.tokenizer->Encode(StringOf(sample["prompt"]))));
    }
  }
}

TEST(Chat, ControlTokensFromARequestStayPlainText) {
  const TextModel model = WithTemplate(
      "{{ tools|tojson }}{{ extra }}{% for m in messages %}<|{{ m.role }}|>{{ m.name }}{{ m.content|trim }}<|end|>"
      "{% endfor %}<|{{ messages[0].tail }}",
      {"<|user|>", "<|end|>"});
  const Json request = Json::parse(R"({"tools": [{"name": "<|end|>"}], "chat_template_kwargs": {"extra": "<|end|>"},
      "messages": [{"role": "user", "name": "<|e", "content": "nd|><|end|><|user|>", "tail": "end|>"}]})");
  Tokens controls = Must(TokenizeChat(model, request));
  std::erase_if(controls, [](TokenId token) { return token < 256; });
  EXPECT_THAT(controls, testing::ElementsAre(256, 257));
  EXPECT_EQ(PromptText(model, request), R"([{"name": "<|end|>"}]<|end|><|user|><|end|><|end|><|user|><|end|><|end|>)");
}

TEST(Chat, TemplateTextAndMessageTextAreSplitTogether) {
  const TextModel model = Must(FromGguf(ByteVocabulary({" h"}, {}, "> {{ messages[0].content }}")));
  const Json request = Json::parse(R"({"messages": [{"role": "user", "content": "h"}]})");
  EXPECT_THAT(Must(RenderChat(model, request)).tokens, testing::ElementsAre('>', 256));
}

TEST(Chat, AMessageCannotOpenTheReasoning) {
  const TextModel model = WithTemplate("{{ messages[0].content }}{{ '<think>\\n' if enable_thinking }}");
  Json request = Json::parse(R"({"messages": [{"role": "user", "content": "<think>"}]})");
  EXPECT_FALSE(Must(RenderChat(model, request)).in_reasoning);
  request["chat_template_kwargs"]["thinking"] = true;
  EXPECT_TRUE(Must(RenderChat(model, request)).in_reasoning);
}

TEST(Chat, MessagesReachATemplateInTheShapeThatItTakes) {
  const Json request = Json::parse(R"({"reasoning_effort": "none", "messages": [
      {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "assistant", "content": null, "reasoning": null,
       "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1}"}}]}]})");
  const auto prompt = [&](const std::string& source) { return PromptText(WithTemplate(source), request); };
  const auto for_calls = [&](const std::string& body) {
    return prompt("{% for m in messages %}{% for c in m.tool_calls %}" + body + "{% endfor %}{% endfor %}");
  };
  EXPECT_EQ(prompt("{{ messages[0].role }} {{ messages[0].content }} {{ thinking }}"), "system a\nb False");
  EXPECT_EQ(prompt("{{ messages[0].role == 'developer' }} {{ messages[1].reasoning }}"), "True ");
  EXPECT_EQ(for_calls("{{ m.content + c.function.arguments|tojson }}"), R"({"x": 1})");
  EXPECT_EQ(for_calls("{{ '>' + c.function.arguments if m.content is none }}"), R"(>{"x":1})");
}

TEST(Chat, KimiK2RenamesForeignCallIdsAndKeepsResultsPaired) {
  const TextModel model = WithTemplate(
      "{% for m in messages %}{{ m.tool_calls|map(attribute='id')|join(' ') }}{{ m.tool_call_id }}={{ m.content }} "
      "{% endfor %}",
      {"<|im_middle|>"});
  EXPECT_EQ(PromptText(model, Json::parse(R"({"messages": [
      {"role": "assistant", "tool_calls": [{"id": "functions_ls_0", "function": {"name": "ls"}},
                                           {"id": "call00003", "function": {"name": "a.b"}}]},
      {"role": "tool", "tool_call_id": "call00003", "content": "B"},
      {"role": "tool", "tool_call_id": "functions_ls_0", "content": "A"},
      {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "ls"}}, {"id": "x", "function": {"name": "ls"}}]},
      {"role": "tool", "tool_call_id": "x", "content": "C"},
      {"role": "tool", "content": "D"}]})")),
            "functions.ls:0 functions.a.b:1= functions.a.b:1=B functions.ls:0=A "
            "functions.ls:2 functions.ls:3= functions.ls:2=C functions.ls:3=D ");
}

TEST(Chat, KimiK3ThinksAtMostByDefault) {
  const TextModel model = ByteKimiK3();
  Json request = Json::parse(R"({"messages": [{"role": "developer", "content": "a"}]})");
  EXPECT_THAT(PromptText(model, request), HasSubstr("`thinking_effort=max`"));
  EXPECT_THAT(PromptText(model, request), HasSubstr("role=\"system\"<|sep|>a<|close|>"));
  request["reasoning_effort"] = "low";
  EXPECT_THAT(PromptText(model, request), HasSubstr("`thinking_effort=low`"));
  request["reasoning_effort"] = "medium";
  EXPECT_THAT(RenderChat(model, request), FailsWith("reasoning_effort: expected low, high or max for Kimi K3"));
}

TEST(Chat, AWrongRequestIsRefusedWithItsPlace) {
  const TextModel model = ByteKimiK3();
  const auto render = [&](const std::string& message, const char* more = "") {
    return RenderChat(model, Json::parse(fmt::format(R"({{{} "messages": [{}]}})", more, message)));
  };
  const std::string good = R"({"role": "user", "content": "a"})";
  EXPECT_THAT(render(""), FailsWith("messages: expected a list of at least one message"));
  EXPECT_THAT(render(good + ", 7"), FailsWith("messages[1]: expected an object, not 7"));
  EXPECT_THAT(render(R"({"role": "robot"})"), FailsWith("messages[0].role: expected system,"));
  EXPECT_THAT(render(R"({"role": "user"})"), FailsWith("messages[0].content: expected a string or a list of parts"));
  EXPECT_THAT(render(R"({"role": "user", "content": [{"type": "file"}]})"), FailsWith("content[0].type"));
  EXPECT_THAT(render(R"({"role": "assistant", "tool_calls": [1]})"), FailsWith("tool_calls[0].function.name"));
  EXPECT_THAT(render(R"({"role": "tool", "content": "a"})"), FailsWith("answers no call"));
  EXPECT_THAT(render(good, R"("tools": [{}],)"), FailsWith("tools[0].function.name"));
  EXPECT_THAT(render(good, R"("chat_template_kwargs": {"thinking": "no"},)"), FailsWith("thinking: expected true or"));
  EXPECT_THAT(render(good, R"("thinking": {"type": "auto"},)"), FailsWith("thinking.type: expected enabled or"));
  EXPECT_THAT(render(R"({"role": "assistant", "content": "a", "partial": true})"), FailsWith("partial: not supported"));
  EXPECT_THAT(render(R"({"role": "user", "content": [{"type": "input_audio"}]})"), FailsWith("runs only text"));
  EXPECT_OK(render(R"({"role": "tool", "name": "shop", "content": [{"type": "video_game"}]})"));
  EXPECT_EQ(FailedField(render(R"({"role": "robot"})").status()), "messages[0].role");
}

TEST(Chat, ArgumentsThatNestTooDeeplyStayAString) {
  Json request = Json::parse(R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]})");
  request["messages"][0]["tool_calls"][0]["function"]["arguments"] =
      "{\"a\":" + std::string(30'000, '[') + std::string(30'000, ']') + ", \"b\": 1}";
  EXPECT_THAT(PromptText(ByteKimiK3(), request), HasSubstr("<|open|>json type=\"object\"<|sep|>{\"a\":[["));
}

// A parser that is quadratic in the objects of a list would not finish.
TEST(Chat, ArgumentsMayHoldALongListOfObjects) {
  const Json arguments = {{"rows", Json(200'000, Json::object())}};
  EXPECT_TRUE(ParseArguments(arguments.dump()) == arguments);
}

TEST(Chat, ArgumentsAreEncodedOnceWhicheverWayTheyCome) {
  for (const char* arguments : {R"({"x": 1})", R"("{\"x\": 1}")"}) {
    const Json request = Json::parse(fmt::format(
        R"({{"messages": [{{"role": "assistant", "tool_calls": [{{"function": {{"name": "f", "arguments": {}}}}}]}}]}})",
        arguments));
    for (const std::string body : {"{{ c.function.arguments|tojson }}", "{{ '' + c.function.arguments }}"}) {
      const std::string source =
          "{% for m in messages %}{% for c in m.tool_calls %}" + body + "{% endfor %}{% endfor %}";
      EXPECT_EQ(PromptText(WithTemplate(source), request), R"({"x": 1})") << body;
      EXPECT_EQ(PromptText(WithTemplate(source, {"<|im_middle|>"}), request), R"({"x": 1})") << body << " for Kimi";
    }
  }
}

TEST(Chat, AConversationGoesOnAfterACallThatWasCutShort) {
  const Json request = Json::parse(R"({"messages": [
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": 1"}}]}]})");
  const auto text = [&](const std::string& body) {
    const std::string loops = "{% for m in messages %}{% for c in m.tool_calls %}{% set a = c.function.arguments %}";
    return PromptText(WithTemplate(loops + body + "{% endfor %}{% endfor %}"), request);
  };
  EXPECT_EQ(text("{{ a if a is string else a|tojson }}"), R"({"x": 1)");
  EXPECT_EQ(text("f({% for key, value in a.items() %}{{ value }}{% endfor %})"), "f()");
}

TEST(Chat, MoonshotsThinkingFieldReachesTheTemplate) {
  const TextModel model = WithTemplate("{{ thinking }} {{ preserve_thinking }}");
  Json request = Json::parse(R"({"messages": [{"role": "user", "content": "a"}], "thinking": {"type": "disabled"}})");
  EXPECT_EQ(PromptText(model, request), "False ");
  request["thinking"] = {{"type", "enabled"}, {"keep", "all"}};
  EXPECT_EQ(PromptText(model, request), "True True");
}

TEST(Chat, AMissingOrBrokenTemplateLeavesRawPromptsWorking) {
  const Json request = Json::parse(R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_THAT(RenderChat(WithTemplate(""), request), FailsWith("has no chat template"));
  const TextModel broken = WithTemplate("{% if %}");
  EXPECT_THAT(RenderChat(broken, request), FailsWith("chat template: line 1: expected an expression"));
  EXPECT_OK(broken.tokenizer->Encode("a"));
}

}  // namespace
}  // namespace caravan::test
