// The three chat APIs side by side, over real chat formats: one conversation gives one prompt, and an error names the
// field as the client's own API spells it.

#include <gmock/gmock.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tests/coordinator/http/fake_cluster.h"
#include "tests/coordinator/text/text_support.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace text;

using testing::HasSubstr;
using testing::StartsWith;

// Chat completions, Responses and Messages, in that order.
using ForEachApi = std::array<std::string_view, 3>;

constexpr ForEachApi kPaths = {"/v1/chat/completions", "/v1/responses", "/v1/messages"};
constexpr ForEachApi kCountPaths = {"/tokenize", "/v1/responses/input_tokens", "/v1/messages/count_tokens"};
constexpr ForEachApi kCountKeys = {"count", "input_tokens", "input_tokens"};

// A turn of an agent: the model reasoned and made two calls, whose results came back out of order.
constexpr ForEachApi kAgentTurn = {
    R"({"tools": [
      {"type": "function", "function": {"name": "ls", "description": "Lists.",
                                        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}},
      {"type": "function", "function": {"name": "pwd", "parameters": {"type": "object", "properties": {}}}}],
    "messages": [
      {"role": "system", "content": "Be brief."},
      {"role": "user", "content": [{"type": "text", "text": "Where"}, {"type": "text", "text": "am I?"}]},
      {"role": "assistant", "reasoning_content": "I should look.", "content": "Looking.", "tool_calls": [
        {"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{\"path\": \"é\"}"}},
        {"id": "b", "type": "function", "function": {"name": "pwd", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "b", "content": "/home"},
      {"role": "tool", "tool_call_id": "a", "content": "notes.txt"}]})",

    R"({"tools": [
      {"type": "function", "name": "ls", "description": "Lists.",
       "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}},
      {"type": "function", "name": "pwd"}],
    "instructions": "Be brief.",
    "input": [
      {"role": "user", "content": [{"type": "input_text", "text": "Where"}, {"type": "input_text", "text": "am I?"}]},
      {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "I should look."}]},
      {"role": "assistant", "content": "Looking."},
      {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{\"path\": \"é\"}"},
      {"type": "function_call", "call_id": "b", "name": "pwd", "arguments": "{}"},
      {"type": "function_call_output", "call_id": "b", "output": "/home"},
      {"type": "function_call_output", "call_id": "a", "output": "notes.txt"}]})",

    R"({"max_tokens": 9, "tools": [
      {"name": "ls", "description": "Lists.",
       "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}}},
      {"name": "pwd", "input_schema": {"type": "object", "properties": {}}}],
    "system": "Be brief.",
    "messages": [
      {"role": "user", "content": [{"type": "text", "text": "Where"}, {"type": "text", "text": "am I?"}]},
      {"role": "assistant", "content": [
        {"type": "thinking", "thinking": "I should look."}, {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "a", "name": "ls", "input": {"path": "é"}},
        {"type": "tool_use", "id": "b", "name": "pwd", "input": {}}]},
      {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "b", "content": "/home"},
                                   {"type": "tool_result", "tool_use_id": "a", "content": "notes.txt"}]}]})",
};

// Fields to add to kAgentTurn. Each row means the same in all three APIs.
constexpr std::array<ForEachApi, 9> kSettings = {{
    {"", "", ""},
    {R"("tool_choice": "required")", R"("tool_choice": "required")", R"("tool_choice": {"type": "any"})"},
    {R"("tool_choice": "none")", R"("tool_choice": "none")", R"("tool_choice": {"type": "none"})"},
    {R"("tool_choice": {"type": "function", "function": {"name": "ls"}})",
     R"("tool_choice": {"type": "function", "name": "ls"})", R"("tool_choice": {"type": "tool", "name": "ls"})"},
    {R"("parallel_tool_calls": false)", R"("parallel_tool_calls": false)",
     R"("tool_choice": {"type": "auto", "disable_parallel_tool_use": true})"},
    {R"("reasoning_effort": "low")", R"("reasoning": {"effort": "low"})", R"("output_config": {"effort": "low"})"},
    {R"("thinking": {"type": "disabled"})", R"("chat_template_kwargs": {"enable_thinking": false})",
     R"("thinking": {"type": "disabled"})"},
    {R"("thinking": {"type": "enabled", "keep": "all"})",
     R"("reasoning": {"context": "all_turns"}, "chat_template_kwargs": {"thinking": true})",
     R"("thinking": {"type": "enabled"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]})"},
    {R"("response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array"}, "strict": true}})",
     R"("text": {"format": {"type": "json_schema", "schema": {"type": "array"}, "strict": true}})",
     R"("output_config": {"format": {"type": "json_schema", "schema": {"type": "array"}}})"},
}};

class ChatApis : public FakeCluster {
 protected:
  void Use(TextModel model) {
    text_ = std::move(model);
    engine_.SetContext(100'000);
    engine_.Script({text_.stop_tokens.at(0)});
  }

  // What the engine is asked to run.
  Request Submitted(size_t api, std::string_view fields) {
    Ask(kPaths[api], kAgentTurn[api], fields);
    return engine_.Await(engine_.submitted() - 1);
  }

  std::string Text(const Request& request) const { return Must(text_.tokenizer->Decode(request.prompt)); }

  void ExpectSamePrompts() {
    const std::string prompt = Text(Submitted(0, ""));
    for (const char* text : {"Be brief.", "am I?", "I should look.", "Looking.", "é", "notes.txt", "Lists."}) {
      EXPECT_THAT(prompt, HasSubstr(text));
    }
    for (const ForEachApi& fields : kSettings) {
      const Request chat = Submitted(0, fields[0]);
      ASSERT_NE(chat.constraint, nullptr);
      for (size_t api = 0; api < kPaths.size(); ++api) {
        SCOPED_TRACE(fmt::format("{} {}", kPaths[api], fields[api]));
        const Request request = Submitted(api, fields[api]);
        ASSERT_EQ(Text(request), Text(chat));
        EXPECT_EQ(request.prompt, chat.prompt);
        EXPECT_EQ(request.turn_ends, chat.turn_ends);
        EXPECT_EQ(request.constraint, chat.constraint);  // equal rules share one compiled grammar
        const Json count = Json::parse(Ask(kCountPaths[api], kAgentTurn[api], fields[api]).body);
        EXPECT_EQ(count.at(std::string(kCountKeys[api])), chat.prompt.size());
      }
    }
  }

  // `fields` replace those of kAgentTurn, and `paths` are the fields that the errors must name.
  void ExpectErrors(const ForEachApi& fields, const ForEachApi& paths, std::string_view problem) {
    for (size_t api = 0; api < kPaths.size(); ++api) {
      const Json error = Json::parse(Ask(kPaths[api], kAgentTurn[api], fields[api], 400).body).at("error");
      EXPECT_THAT(StringOf(error.at("message")), StartsWith(fmt::format("{}: {}", paths[api], problem)));
      if (kPaths[api] != "/v1/messages") {
        EXPECT_EQ(StringOf(error.at("param")), paths[api]);
      }
    }
    EXPECT_EQ(engine_.submitted(), 0);
  }
};

TEST_F(ChatApis, OneConversationGivesOnePromptWithKimiK3) {
  Use(ByteKimiK3());
  ExpectSamePrompts();
}

TEST_F(ChatApis, OneConversationGivesOnePromptWithKimiK2) {
  SKIP_WITHOUT_REFERENCE_DATA();
  Use(ReferenceModel("fixtures/kimi-k2-tiny-int4"));
  ExpectSamePrompts();
}

TEST_F(ChatApis, OneConversationGivesOnePromptWithK2Horizon) {
  SKIP_WITHOUT_REFERENCE_DATA();
  Use(ReferenceModel("fixtures/k2-horizon-tiny-mxfp8"));
  ExpectSamePrompts();
}

TEST_F(ChatApis, AWrongToolIsNamedInEachApisSpelling) {
  Use(ByteKimiK3());
  ExpectErrors({R"("tools": [{"type": "function", "function": {"name": "a b"}}])",
                R"("tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "a b"}]}])",
                R"("tools": [{"name": "a b", "input_schema": {}}])"},
               {"tools[0].function.name", "tools[0].tools[0].name", "tools[0].name"}, "expected 1 to 256 bytes");
  ExpectErrors({R"("tools": [{"type": "function", "function": {"name": "a", "parameters": 7}}])",
                R"("tools": [{"type": "function", "name": "a", "parameters": 7}])",
                R"("tools": [{"name": "a", "input_schema": 7}])"},
               {"tools[0].function.parameters", "tools[0].parameters", "tools[0].input_schema"},
               "expected a JSON Schema, not 7");
  ExpectErrors(
      {R"("tools": [{"type": "function", "function": {"name": "a", "parameters": {"$ref": "b.json"}, "strict": true}}])",
       R"("tools": [{"type": "function", "name": "a", "parameters": {"$ref": "b.json"}, "strict": true}])",
       R"("tools": [{"name": "a", "input_schema": {"$ref": "b.json"}, "strict": true}])"},
      {"tools[0].function.parameters", "tools[0].parameters", "tools[0].input_schema"}, "'$ref' at #");
}

TEST_F(ChatApis, AWrongToolInsideAMessageIsNamedWhereItIs) {
  Use(ByteKimiK3());
  ExpectErrors(
      {R"("messages": [{"role": "system", "tools": [{"function": {"name": "a b"}}]}])",
       R"("input": [{"role": "user", "content": "?"},
                             {"type": "additional_tools", "tools": [{"type": "function", "name": "a b"}]}])",
       R"("messages": [{"role": "user", "content": "?"}, {"role": "system", "content": [{"type": "tool_addition",
                    "tool": {"type": "tool_definition", "definition": {"name": "a b", "input_schema": {}}}}]}])"},
      {"messages[0].tools[0].function.name", "input[1].tools[0].name", "messages[1].content[0].tool.definition.name"},
      "expected 1 to 256 bytes");
}

TEST_F(ChatApis, AWrongToolChoiceIsNamedInEachApisSpelling) {
  Use(ByteKimiK3());
  ExpectErrors(
      {R"("tool_choice": {"type": "function", "function": {"name": "rm"}})",
       R"("tool_choice": {"type": "function", "name": "rm"})", R"("tool_choice": {"type": "tool", "name": "rm"})"},
      {"tool_choice.function.name", "tool_choice.name", "tool_choice.name"},
      R"(expected the name of one of the tools, not "rm")");
  ExpectErrors({R"("tools": [], "tool_choice": "required")", R"("tools": [], "tool_choice": "required")",
                R"("tools": [], "tool_choice": {"type": "any"})"},
               {"tool_choice", "tool_choice", "tool_choice"}, "it requires a call, but there are no tools");
}

TEST_F(ChatApis, AWrongResponseFormatIsNamedInEachApisSpelling) {
  Use(ByteKimiK3());
  ExpectErrors({R"("response_format": {"type": "json_schema", "json_schema": {"schema": 7}})",
                R"("text": {"format": {"type": "json_schema", "schema": 7}})",
                R"("output_config": {"format": {"type": "json_schema", "schema": 7}})"},
               {"response_format.json_schema.schema", "text.format.schema", "output_config.format.schema"},
               "expected a JSON Schema, not 7");
  ExpectErrors({R"("response_format": {"type": "json_schema", "json_schema": {"schema": false}})",
                R"("text": {"format": {"type": "json_schema", "schema": false}})",
                R"("output_format": {"type": "json_schema", "schema": false})"},
               {"response_format", "text.format", "output_format"}, "no value");
}

TEST_F(ChatApis, AMessageThatTheFormatRefusesIsNamedAtTheClientsPosition) {
  Use(ByteKimiK3());
  ExpectErrors({R"("messages": [{"role": "user", "content": "?"}, {"role": "tool", "tool_call_id": "x"}])",
                R"("input": [{"type": "function_call_output", "call_id": "x", "output": ""}])",
                R"("messages": [{"role": "user", "content": [{"type": "text", "text": "?"},
                                                             {"type": "tool_result", "tool_use_id": "x"}]}])"},
               {"messages[1]", "input[0]", "messages[0].content[1]"}, "a tool result answers no call");
}

TEST_F(ChatApis, AWrongTemplateKwargIsNamedAlikeInEveryApi) {
  Use(ByteKimiK3());
  constexpr std::string_view kFields = R"("chat_template_kwargs": {"reasoning_effort": "some"})";
  constexpr std::string_view kPath = "chat_template_kwargs.reasoning_effort";
  ExpectErrors({kFields, kFields, kFields}, {kPath, kPath, kPath}, "expected low, high or max for Kimi K3");
}

}  // namespace
}  // namespace caravan::test
