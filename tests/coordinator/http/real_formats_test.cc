// Replies in each model's own syntax, through every chat API, whole and streamed in steps of several sizes.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "coordinator/text/json.h"
#include "tests/coordinator/http/fake_cluster.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace text;

using Json = nlohmann::json;

struct Answer {
  std::string reasoning;
  std::string content;
  std::vector<std::string> tools;
  std::vector<std::string> arguments;

  void AddCall(const Json& name) {
    tools.push_back(name);
    arguments.emplace_back();
  }

  Json Parsed() const {
    Json parsed = {reasoning, content};
    for (size_t i = 0; i < tools.size(); ++i) parsed.push_back({{tools[i], Json::parse(arguments[i])}});
    return parsed;
  }
};

// Each reader takes a whole reply or one event.
void ReadChat(const Json& reply, Answer& answer) {
  const Json& choice = reply["choices"][0];
  const Json& message = choice.contains("delta") ? choice["delta"] : choice["message"];
  answer.reasoning += StringOf(Member(message, "reasoning_content"));
  answer.content += StringOf(Member(message, "content"));
  for (const Json& call : ElementsOf(Member(message, "tool_calls"))) {
    if (call.contains("id")) answer.AddCall(call["function"]["name"]);
    answer.arguments.back() += StringOf(call["function"]["arguments"]);
  }
}

void ReadMessage(const Json& reply, Answer& answer) {
  const bool whole = reply["type"] == "message";
  for (const Json& part : whole ? reply["content"] : Json{Member(reply, "content_block"), Member(reply, "delta")}) {
    answer.reasoning += StringOf(Member(part, "thinking"));
    answer.content += StringOf(Member(part, "text"));
    if (part.contains("name")) answer.AddCall(part["name"]);
    if (part.contains("partial_json")) answer.arguments.back() += StringOf(part["partial_json"]);
    if (whole && part.contains("input")) answer.arguments.back() = part["input"].dump();
  }
}

void ReadResponse(const Json& reply, Answer& answer) {
  for (const Json& item : ElementsOf(Member(reply, "output"))) {
    if (item["type"] == "function_call") {
      answer.AddCall(item["name"]);
      answer.arguments.back() = item["arguments"];
    } else {
      (item["type"] == "reasoning" ? answer.reasoning : answer.content) += StringOf(item["content"][0]["text"]);
    }
  }
  const std::string& type = StringOf(Member(reply, "type"));
  if (type == "response.output_item.added" && reply["item"].contains("name")) answer.AddCall(reply["item"]["name"]);
  if (type == "response.reasoning_text.delta") answer.reasoning += StringOf(reply["delta"]);
  if (type == "response.output_text.delta") answer.content += StringOf(reply["delta"]);
  if (type == "response.function_call_arguments.delta") answer.arguments.back() += StringOf(reply["delta"]);
}

struct Api {
  std::string_view path;
  std::string_view body;
  void (*read)(const Json&, Answer&);
};

constexpr std::array<Api, 3> kApis = {{
    {"/v1/chat/completions", R"({"messages": [{"role": "user", "content": "hi"}], "stop": "END", "tools": [
        {"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}},
        {"type": "function", "function": {"name": "put", "parameters": {"properties": {"s": {"type": "string"}}}}}]})",
     ReadChat},
    {"/v1/messages",
     R"({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 99999, "stop_sequences": ["END"],
        "tools": [{"name": "ls", "input_schema": {"type": "object"}},
                  {"name": "put", "input_schema": {"properties": {"s": {"type": "string"}}}}]})",
     ReadMessage},
    {"/v1/responses", R"({"input": "hi", "tools": [{"type": "function", "name": "ls"},
        {"type": "function", "name": "put", "parameters": {"properties": {"s": {"type": "string"}}}}]})",
     ReadResponse},
}};

class RealFormats : public FakeCluster {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REFERENCE_DATA();
    engine_.SetContext(100'000);
  }

  void Load(std::string_view checkpoint) { text_ = Must(LoadTextModel(ReferencePath(checkpoint))); }

  void Expect(const std::string& output, const Json& wanted, std::initializer_list<int> step_sizes) {
    for (const int tokens_per_step : step_sizes) {
      engine_.Script(Must(text_.tokenizer->Encode(output)), tokens_per_step);
      for (const Api& api : kApis) {
        SCOPED_TRACE(fmt::format("{} in steps of {}", api.path, tokens_per_step));
        Answer whole;
        Answer streamed;
        api.read(Json::parse(Ask(api.path, api.body, "").body), whole);
        for (const Json& event : EventsOf(Ask(api.path, api.body, R"("stream": true)"))) api.read(event, streamed);
        EXPECT_EQ(whole.Parsed(), wanted);
        EXPECT_EQ(streamed.Parsed(), wanted);
      }
    }
  }
};

TEST_F(RealFormats, KimiK2MayCallFromInsideItsReasoningAndWithARewrittenId) {
  Load("fixtures/kimi-k2-tiny-int4");
  Expect(
      "hm<|tool_calls_section_begin|><|tool_call_begin|>functions_ls_0<|tool_call_argument_begin|>{}"
      "<|tool_call_end|><|tool_calls_section_end|><|im_end|>",
      R"(["hm", "", {"ls": {}}])"_json, {1, 3});
}

TEST_F(RealFormats, TwoCallsWithLongArgumentsJoinToTheWholeReply) {
  Load("fixtures/kimi-k2-tiny-int4");
  std::string text;
  while (text.size() < 10'000) text += "the \"END\" of 🐪\n";
  const Json arguments = {{"s", text}};
  Expect(fmt::format("hm</think>ok<|tool_calls_section_begin|>"
                     "<|tool_call_begin|>functions.put:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
                     "<|tool_call_begin|>functions.ls:1<|tool_call_argument_begin|>{{}}<|tool_call_end|>"
                     "<|tool_calls_section_end|><|im_end|>",
                     arguments.dump()),
         {"hm", "ok", {{"put", arguments}}, {{"ls", Json::object()}}}, {17});
}

TEST_F(RealFormats, KimiK3MayLeaveOutAClosingTagOrItsSeparator) {
  Load("models/kimi-k3");
  Expect(
      "hm<|close|>think<|open|>response<|sep|>ok<|open|>tools<|sep|><|open|>call tool=\"put\" index=\"1\"<|sep|>"
      "<|open|>argument key=\"s\" type=\"string\"<|sep|>END<|close|>argument<|sep|><|close|>tools<|sep|>"
      "<|close|>message<|sep|><|end_of_msg|>",
      R"(["hm", "ok", {"put": {"s": "END"}}])"_json, {1, 3, 7});
}

TEST_F(RealFormats, K2HorizonTypesItsArgumentsByTheirSchema) {
  Load("fixtures/k2-horizon-tiny-mxfp8");
  Expect(
      "hm</ifm|think>ok<ifm|tool_calls>\n<ifm|tool_call>put\n<ifm|arg_key>s</ifm|arg_key>\n"
      "<ifm|arg_value>12</ifm|arg_value>\n</ifm|tool_call>\n</ifm|tool_calls><|ifm|im_end|>",
      R"(["hm", "ok", {"put": {"s": "12"}}])"_json, {1, 7});
}

}  // namespace
}  // namespace caravan::test
