// Anthropic's messages: what a request becomes, and the shape of its reply.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "coordinator/text/request_json.h"
#include "tests/coordinator/http/fake_cluster.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace text;

using Json = nlohmann::json;
using testing::HasSubstr;

constexpr std::string_view kPath = "/v1/messages";
constexpr std::string_view kBase = R"({"max_tokens": 50, "messages": [{"role": "user", "content": "think"}]})";

class Messages : public FakeCluster {
 protected:
  Messages() { engine_.Script({kEos}); }

  Json Whole(std::string_view fields = "", int status = 200) {
    return Json::parse(Ask(kPath, kBase, fields, status).body);
  }

  Json ConversationOf(std::string_view fields) {
    Whole(fields);
    return Rendered();
  }
};

TEST_F(Messages, ReplyHasABlockForEachPartAndLeavesCachedTokensOutOfTheInput) {
  engine_.Script(ReplyTokens(R"(hm|ok<ls>{"a":1}<cat>{}$)"));
  engine_.SetCachedTokens(3);
  Json reply = Whole();
  EXPECT_TRUE(reply["id"].get<std::string>().starts_with("msg_"));
  reply.erase("id");
  EXPECT_EQ(reply, R"({
    "type": "message", "role": "assistant", "model": "fake", "stop_reason": "tool_use", "stop_sequence": null,
    "content": [{"type": "thinking", "thinking": "hm", "signature": "caravan.1."}, {"type": "text", "text": "ok"},
                {"type": "tool_use", "id": "call_0", "name": "ls", "input": {"a": 1}},
                {"type": "tool_use", "id": "call_1", "name": "cat", "input": {}}],
    "usage": {"input_tokens": 2, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 3, "output_tokens": 24,
              "output_tokens_details": {"thinking_tokens": 3}}})"_json);
}

TEST_F(Messages, StreamOpensAndClosesEachBlockInTurn) {
  engine_.Script(ReplyTokens("h|o<ls>{}$"));
  const std::vector<Json> events = EventsOf(Ask(kPath, kBase, R"("stream": true)"));
  ASSERT_EQ(events.size(), 14);
  EXPECT_EQ(events[0]["message"]["content"], Json::array());
  EXPECT_EQ(events[0]["message"]["usage"]["input_tokens"], 5);
  EXPECT_EQ(Json(std::vector(events.begin() + 1, events.end() - 2)), R"([
    {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": "", "signature": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "h"}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "caravan.1."}},
    {"type": "content_block_stop", "index": 0},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "o"}},
    {"type": "content_block_stop", "index": 1},
    {"type": "content_block_start", "index": 2,
     "content_block": {"type": "tool_use", "id": "call_0", "name": "ls", "input": {}}},
    {"type": "content_block_delta", "index": 2, "delta": {"type": "input_json_delta", "partial_json": "{"}},
    {"type": "content_block_delta", "index": 2, "delta": {"type": "input_json_delta", "partial_json": "}"}},
    {"type": "content_block_stop", "index": 2}])"_json);
  EXPECT_EQ(events[12]["delta"], R"({"stop_reason": "tool_use", "stop_sequence": null})"_json);
  EXPECT_EQ(events[12]["usage"]["output_tokens"], 10);
  EXPECT_EQ(events[13]["type"], "message_stop");
}

TEST_F(Messages, EachEndingHasItsStopReason) {
  engine_.Script(ReplyTokens("|abc$"));
  EXPECT_EQ(Whole()["stop_reason"], "end_turn");
  EXPECT_EQ(Whole(R"("max_tokens": 2)")["stop_reason"], "max_tokens");
  const Json stopped = Whole(R"("stop_sequences": ["x", "bc"])");
  EXPECT_EQ(stopped["stop_reason"], "stop_sequence");
  EXPECT_EQ(stopped["stop_sequence"], "bc");
  EXPECT_EQ(stopped["content"][0]["text"], "a");

  engine_.Script(ReplyTokens(R"(|<ls>{"a)"));
  const Json cut = Whole();
  EXPECT_EQ(cut["stop_reason"], "model_context_window_exceeded");
  EXPECT_EQ(cut["content"][0]["input"], Json::object());
}

TEST_F(Messages, NoTokensStillRunsThePrompt) {
  engine_.Script(ReplyTokens("ab"));
  const Json reply = Whole(R"("max_tokens": 0)");
  EXPECT_EQ(engine_.Await(0).max_new_tokens, 1);
  EXPECT_EQ(reply["content"], Json::array());
  EXPECT_EQ(reply["stop_reason"], "max_tokens");
  EXPECT_EQ(reply["usage"]["output_tokens"], 0);
}

TEST_F(Messages, OmittedThinkingComesBackThroughItsSignature) {
  engine_.Script(ReplyTokens("é?|ok$"));
  const Json content = Whole(R"("thinking": {"type": "adaptive", "display": "omitted"})")["content"];
  EXPECT_EQ(content[0]["thinking"], "");
  const Json next = ConversationOf(fmt::format(
      R"("messages": [{{"role": "assistant", "content": {}}}, {{"role": "user", "content": "a"}}])", content.dump()));
  EXPECT_EQ(next["messages"][0], R"({"role": "assistant", "reasoning_content": "é?", "content": ["ok"]})"_json);
}

TEST_F(Messages, ConversationBecomesAChat) {
  const Json chat = ConversationOf(R"(
    "system": [{"type": "text", "text": "be brief", "cache_control": {"type": "ephemeral"}}],
    "metadata": {"user_id": "me"}, "thinking": {"type": "enabled", "budget_tokens": 1024},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "tools": [{"name": "ls", "description": "lists", "input_schema": {"type": "object"}, "strict": true}],
    "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
    "messages": [
      {"role": "user", "content": [{"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}]},
      {"role": "system", "content": "gone", "clear_at": "next_user_message"},
      {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "foreign"},
                                        {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "so"}]},
      {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ls", "input": {"x": 1}},
                                        {"type": "tool_use", "id": "b", "name": "ls", "input": {}}]},
      {"role": "user", "content": [
        {"type": "text", "text": "go on"},
        {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": true},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image", "source": {}}]}]},
      {"role": "system", "content": "kept", "clear_at": "next_user_message"}])");
  EXPECT_EQ(chat, R"({
    "thinking": true, "chat_template_kwargs": {"preserve_thinking": true},
    "tool_choice": "required", "parallel_tool_calls": false,
    "tools": [{"type": "function",
               "function": {"name": "ls", "description": "lists", "parameters": {"type": "object"}, "strict": true}}],
    "messages": [
      {"role": "system", "content": ["be brief"]},
      {"role": "user", "content": ["T\n\nD\n\n"]},
      {"role": "assistant", "reasoning_content": "hm", "content": ["so"], "tool_calls": [
        {"id": "a", "type": "function", "function": {"name": "ls", "arguments": {"x": 1}}},
        {"id": "b", "type": "function", "function": {"name": "ls", "arguments": {}}}]},
      {"role": "tool", "tool_call_id": "b", "content": ["Error: ", "no"]},
      {"role": "tool", "tool_call_id": "a", "content": ["[image left out: this model reads only text]"]},
      {"role": "user", "content": ["go on"]},
      {"role": "system", "content": ["kept"]}]})"_json);
}

TEST_F(Messages, DocumentsOfBlocksAndSearchResultsAreText) {
  const Json chat = ConversationOf(R"("messages": [{"role": "user", "content": [
    {"type": "tool_result", "tool_use_id": "a", "content": [
      {"type": "search_result", "title": "T", "source": "S",
       "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "c"}, {"type": "image"}]}}]},
    {"type": "document", "context": "C", "source": {"type": "content", "content": "d"}}]}])");
  EXPECT_EQ(chat["messages"], R"([
    {"role": "tool", "tool_call_id": "a",
     "content": ["T\n\nS\n\na\n\nb\n\n", "c\n\n[image left out: this model reads only text]\n\n"]},
    {"role": "user", "content": ["C\n\nd\n\n"]}])"_json);
}

TEST_F(Messages, CountingIgnoresTheCompactionThatGeneratingRefuses) {
  constexpr std::string_view kCompaction = R"("compaction": {"type": "summarize"})";
  EXPECT_EQ(Ask("/v1/messages/count_tokens", kBase, kCompaction).body, R"({"input_tokens":5})");
  EXPECT_THAT(Whole(kCompaction, 400)["error"].value("message", ""), HasSubstr("compaction: not supported"));
}

TEST_F(Messages, ToolsMayChangeAlongTheConversation) {
  const Json chat = ConversationOf(R"(
    "tools": [{"name": "a", "input_schema": {}}, {"name": "b", "input_schema": {}, "defer_loading": true}],
    "messages": [{"role": "user", "content": "hi"}, {"role": "system", "content": [
      {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}},
      {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "b"}},
      {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "b"}},
      {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "c", "input_schema": {}}}}]}])");
  EXPECT_EQ(chat["messages"].size(), 1);
  ASSERT_EQ(chat["tools"].size(), 2);
  EXPECT_EQ(chat["tools"][0]["function"]["name"], "b");
  EXPECT_EQ(chat["tools"][1]["function"]["name"], "c");
}

TEST_F(Messages, BillingLineIsLeftOutAndNothingElse) {
  const std::string line = "x-anthropic-billing-header: cc_version=2.1.37.0d9; cc_entrypoint=cli; cch=fa690";
  const auto system = [this](const Json& given) {
    return ConversationOf("\"system\": " + given.dump())["messages"][0];
  };
  const Json wanted = R"({"role": "system", "content": ["Set x=1;"]})"_json;
  EXPECT_EQ(system({{{"type", "text"}, {"text", line + ";"}}, {{"type", "text"}, {"text", "Set x=1;"}}}), wanted);
  for (const char* end : {";\n", "\r\n\r\n", "; "}) EXPECT_EQ(system(line + end + "Set x=1;"), wanted);
  EXPECT_EQ(system("a\n" + line + ";\nb")["content"][0], "a\nb");
  EXPECT_EQ(system("Explain " + line)["content"][0], "Explain " + line);
  EXPECT_EQ(system(line)["role"], "user");
}

TEST_F(Messages, EffortBecomesTheNearestThatTheModelKnows) {
  text_.efforts = {"low", "high", "max"};
  for (const auto& [given, taken] : {std::pair{"low", "low"}, {"medium", "high"}, {"xhigh", "max"}}) {
    EXPECT_EQ(ConversationOf(fmt::format(R"("output_config": {{"effort": "{}"}})", given))["reasoning_effort"], taken);
  }
}

TEST_F(Messages, WhatCannotBeDoneIsRefusedByName) {
  const std::vector<std::array<std::string_view, 2>> cases = {
      {R"("max_tokens": null)", "max_tokens: it is missing"},
      {R"("messages": [])", "messages: it has no message"},
      {R"("messages": [7])", "messages[0]: expected an object"},
      {R"("messages": [{"role": "user"}])", "messages[0].content: it is missing"},
      {R"("messages": [{"role": "user", "content": 7}])", "messages[0].content: expected a string or a list"},
      {R"("messages": [{"role": "user", "content": ""}, {"role": "tool"}])", "messages[1].role: expected one of"},
      {R"("messages": [{"role": "user", "content": [{"type": "image"}]}])", "messages[0].content[0]: 'image'"},
      {R"("messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "url"}}]}])", "'document'"},
      {R"("messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}])", "prefill"},
      {R"("tools": [{"type": "web_search_20250305", "name": "web_search"}])", "tools[0].type: 'web_search_20250305'"},
      {R"("tools": [{"name": "ls"}])", "tools[0].input_schema: it is missing"},
      {R"("tool_choice": "auto")", "tool_choice: expected an object"},
      {R"("tool_choice": {"type": "tool"})", "tool_choice.name: it is missing"},
      {R"("output_config": {"effort": "some"})", "output_config.effort: expected"},
      {R"("output_config": {"format": {"type": "json_schema"}})", "output_config.format.schema: it is missing"},
      {R"("context_management": {"edits": [{"type": "compact_20260112"}]})", "compaction is not supported"},
      {R"("mcp_servers": [{}])", "mcp_servers: not supported"},
      {R"("resumption": {"type": "enabled", "token": "t"})", "resumption.token: not supported"},
      {R"("temperature": -1)", "temperature: expected"},
  };
  for (const auto& [fields, message] : cases) {
    const Json reply = Whole(fields, 400);
    EXPECT_EQ(reply["type"], "error");
    EXPECT_EQ(reply["error"]["type"], "invalid_request_error");
    EXPECT_THAT(reply["error"].value("message", ""), HasSubstr(message));
  }
  EXPECT_EQ(engine_.submitted(), 0);
}

TEST_F(Messages, FailureOfTheChatFormatNamesTheClientsField) {
  const std::string_view fields = R"("tools": [{"name": "a", "input_schema": {}}],
                                     "output_config": {"format": {"type": "json_schema", "schema": {}}})";
  using FieldOf = std::string (*)(const Conversation&);
  const std::vector<std::pair<FieldOf, std::string_view>> cases = {
      {[](const Conversation& chat) { return chat.tools[0].parameters_field + ".not"; }, "tools[0].input_schema.not"},
      {[](const Conversation& chat) { return chat.tools[0].field + ".name"; }, "tools[0].name"},
      {[](const Conversation& chat) { return chat.response_format.schema_field; }, "output_config.format.schema"},
      {[](const Conversation& chat) { return chat.messages[0].field; }, "messages[0]"},
      {[](const Conversation& /*chat*/) { return std::string("tool_choice"); }, "tool_choice"},
  };
  for (const auto& [field_of, theirs] : cases) {
    FailRendering([field = field_of](const Conversation& chat) { return FieldError(field(chat), "wrong"); });
    EXPECT_EQ(Whole(fields, 400)["error"]["message"], fmt::format("{}: wrong", theirs));
  }
}

TEST_F(Messages, PromptThatFillsTheContextIsRefusedInTheWordsThatClientsLookFor) {
  engine_.SetContext(5);
  EXPECT_THAT(Whole("", 400)["error"].value("message", ""), HasSubstr("prompt is too long: 5 tokens > 4 maximum"));
  EXPECT_EQ(Ask("/v1/messages/count_tokens", kBase, R"("max_tokens": null)").body, R"({"input_tokens":5})");
}

TEST_F(Messages, EveryFailureHasAnthropicsShape) {
  options_.api_key = "key";
  const auto type_of = [this](const std::string& request) { return Json::parse(Ask(request).body)["error"]["type"]; };
  const std::string_view key = "x-api-key: key\r\nanthropic-version: 2023-06-01\r\n";
  EXPECT_EQ(type_of(Post("/v1/messages?beta=true", kBase)), "authentication_error");
  EXPECT_EQ(type_of(Get("/v1/files", key)), "not_found_error");
  EXPECT_EQ(type_of("POST /v1/messages HTTP/1.1\r\nx-api-key: key\r\nContent-Length: 99999999\r\n\r\n"),
            "request_too_large");
  engine_.SetCapacity(0);
  EXPECT_EQ(type_of(Post(kPath, kBase, key)), "rate_limit_error");
  engine_.SetState(ClusterState::kStarting);
  EXPECT_EQ(type_of(Post(kPath, kBase, key)), "overloaded_error");
}

TEST_F(Messages, FailureInAStreamIsAnErrorEvent) {
  engine_.Script({});
  SocketClient client(port());
  client.Send(Post(kPath, R"({"max_tokens": 5, "stream": true, "messages": [{"role": "user", "content": "a"}]})"));
  engine_.Emit(0, {.status = Error(StatusCode::kInternal, "lost")});
  EXPECT_EQ(EventsOf(client.Read()).back(),
            R"({"type": "error", "error": {"type": "api_error", "message": "lost"}})"_json);
}

}  // namespace
}  // namespace caravan::test
