// OpenAI's responses: what a request becomes, and the shape of its reply.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/coordinator/http/fake_cluster.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace text;

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kPath = "/v1/responses";
constexpr std::string_view kBase = R"({"input": "think"})";

constexpr std::string_view kTools = R"("tools": [
    {"type": "function", "name": "ls", "parameters": null, "strict": false},
    {"type": "web_search", "external_web_access": false},
    {"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log", "parameters": {}}]},
    {"type": "custom", "name": "patch", "description": "Edits.",
     "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}}])";

Json WithoutIds(Json items) {
  for (Json& item : items) item.erase("id");
  return items;
}

class Responses : public FakeCluster {
 protected:
  Responses() { engine_.Script({kEos}); }

  Json Whole(std::string_view fields = "", int status = 200) {
    return Json::parse(Ask(kPath, kBase, fields, status).body);
  }

  std::vector<Json> Events(std::string_view fields) {
    std::vector<Json> events = EventsOf(Ask(kPath, kBase, fmt::format(R"({}, "stream": true)", fields)));
    for (size_t i = 0; i < events.size(); ++i) EXPECT_EQ(events[i].at("sequence_number"), i);
    return events;
  }

  Json ConversationOf(std::string_view fields) {
    Whole(fields);
    return Rendered();
  }
};

TEST_F(Responses, ReplyHasAnItemForEachPartAndCallsToolsByTheClientsNames) {
  engine_.Script(ReplyTokens(R"(hm|ok<git__log>{}<patch>{"input":"a\n"}$)"));
  engine_.SetCachedTokens(3);
  const Json reply = Whole(kTools);
  EXPECT_EQ(WithoutIds(reply["output"]), R"([
    {"type": "reasoning", "status": "completed", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
    {"type": "message", "status": "completed", "role": "assistant",
     "content": [{"type": "output_text", "text": "ok", "annotations": [], "logprobs": []}]},
    {"type": "function_call", "status": "completed", "call_id": "call_0", "namespace": "git", "name": "log",
     "arguments": "{}"},
    {"type": "custom_tool_call", "status": "completed", "call_id": "call_1", "name": "patch", "input": "a\n"}])"_json);
  EXPECT_EQ(reply["usage"],
            R"({"input_tokens": 5, "input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 0},
      "output_tokens": 40, "output_tokens_details": {"reasoning_tokens": 3}, "total_tokens": 45})"_json);
  EXPECT_EQ(reply["status"], "completed");
  EXPECT_EQ(reply["store"], false);
  EXPECT_EQ(reply["temperature"], 0.75);
  EXPECT_EQ(WithoutIds(Events(kTools).back()["response"]["output"]), WithoutIds(reply["output"]));
}

TEST_F(Responses, StreamHasEveryEventInOrderAndALimitLeavesItIncomplete) {
  engine_.Script(ReplyTokens("h|o<ls>{}$"));
  const std::vector<Json> events = Events(R"("max_output_tokens": 8)");
  std::vector<std::string> types;
  types.reserve(events.size());
  for (const Json& event : events) {
    types.push_back(event["type"].get<std::string>().substr(std::string_view("response.").size()));
    if (event.contains("item_id")) {
      EXPECT_EQ(event["item_id"], events.back()["response"]["output"].at(event["output_index"].get<size_t>())["id"]);
    }
  }
  EXPECT_THAT(types,
              ElementsAre("created", "in_progress", "output_item.added", "content_part.added", "reasoning_text.delta",
                          "reasoning_text.done", "content_part.done", "output_item.done", "output_item.added",
                          "content_part.added", "output_text.delta", "output_text.done", "content_part.done",
                          "output_item.done", "output_item.added", "function_call_arguments.delta",
                          "function_call_arguments.done", "output_item.done", "incomplete"));
  const Json& last = events.back()["response"];
  EXPECT_EQ(last["incomplete_details"]["reason"], "max_output_tokens");
  EXPECT_EQ(last["output"][1]["status"], "completed");
  EXPECT_EQ(last["output"][2]["status"], "incomplete");
}

TEST_F(Responses, KeepAliveInsideAnItemHasAllThatWasSentOfIt) {
  options_.keep_alive = std::chrono::milliseconds(5);
  engine_.Script({});
  SocketClient client(port());
  client.Send(Post(kPath, R"({"input": "think", "stream": true})"));
  ASSERT_EQ(client.ReadHead().status, 200);
  const auto item_after = [&](std::string_view spelling) {
    Update update;
    for (const TokenId token : ReplyTokens(spelling)) update.tokens.push_back({.token = token});
    engine_.Emit(0, std::move(update));
    while (client.ReadChunk().value().starts_with("event: response.in_progress")) continue;
    const std::string keep_alive = client.ReadChunk().value();
    return Json::parse(keep_alive.substr(keep_alive.find('{'))).at("response").at("output").back();
  };
  client.ReadChunk();
  EXPECT_EQ(item_after("hm")["content"], R"([{"type": "reasoning_text", "text": "hm"}])"_json);
  EXPECT_EQ(item_after("|ok")["content"][0]["text"], "ok");
  EXPECT_EQ(item_after("<ls>{")["arguments"], "{");
}

TEST_F(Responses, PrewarmRunsThePromptAndCompletesWithoutOutput) {
  engine_.Script(ReplyTokens("ab"));
  const std::string_view fields = R"("prompt_cache_options": {"prewarm": true})";
  const Json reply = Whole(fields);
  EXPECT_EQ(engine_.Await(0).max_new_tokens, 1);
  EXPECT_EQ(reply["output"], Json::array());
  EXPECT_EQ(reply["status"], "completed");
  EXPECT_EQ(Events(fields).back()["type"], "response.completed");
}

TEST_F(Responses, NamespacesDescriptionReachesTheModelOnce) {
  const Json tools =
      ConversationOf(R"("tools": [{"type": "namespace", "name": "git", "description": "Never push.", "tools": [
      {"type": "function", "name": "log", "description": "Lists."},
      {"type": "function", "name": "add", "description": "Stages."}]}])")["tools"];
  EXPECT_EQ(tools.at(0)["function"]["description"], "Lists.\n\nAbout the `git` tools: Never push.");
  EXPECT_EQ(tools.at(1)["function"]["description"], "Stages.");
}

TEST_F(Responses, LogprobsAreThoseOfTheContentAlone) {
  const std::string_view fields = R"("include": ["message.output_text.logprobs"], "top_logprobs": 1)";
  for (const int tokens_per_step : {1, 4}) {
    engine_.Script(ReplyTokens("hm|aé<ls>{}$"), tokens_per_step);
    const Json logprobs = Whole(fields)["output"][1]["content"][0]["logprobs"];
    ASSERT_EQ(logprobs.size(), 3);
    EXPECT_EQ(logprobs[0]["token"], "a");
    EXPECT_EQ(logprobs[1]["bytes"], "[195]"_json);
    EXPECT_EQ(logprobs[2]["top_logprobs"].size(), 1);
    Json joined;
    for (const Json& event : Events(fields)) {
      if (event["type"] != "response.output_text.delta") continue;
      for (const Json& token : event["logprobs"]) joined.push_back(token);
    }
    EXPECT_EQ(joined, logprobs);
  }
}

TEST_F(Responses, ItemsBecomeAChat) {
  const Json chat = ConversationOf(fmt::format("{}, {}", kTools, R"(
    "instructions": "be brief", "store": false, "prompt_cache_key": "k", "parallel_tool_calls": false,
    "reasoning": {"effort": "high", "summary": "auto"},
    "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]},
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}, "strict": true}},
    "input": [
      {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "rules"}]},
      {"role": "user", "content": "hi"},
      {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
      {"type": "function_call", "call_id": "a", "namespace": "git", "name": "log", "arguments": "{ }"},
      {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "so"}]},
      {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "aa"},
      {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}, {"type": "input_audio"}]},
      {"type": "custom_tool_call_output", "call_id": "b", "output": "done"}])"));
  EXPECT_EQ(chat, R"({
    "parallel_tool_calls": false, "reasoning_effort": "high",
    "tool_choice": {"type": "allowed_tools",
                    "allowed_tools": {"mode": "required", "tools": [{"type": "function", "function": {"name": "patch"}}]}},
    "response_format": {"type": "json_schema",
                        "json_schema": {"schema": {"type": "object"}, "strict": true}},
    "tools": [
      {"type": "function", "function": {"name": "ls", "parameters": {"type": "object", "properties": {}}}},
      {"type": "function", "function": {"name": "git__log", "parameters": {}}},
      {"type": "function", "function": {
        "name": "patch", "description": "Edits.\n\n`input` must follow this regex grammar:\na+",
        "parameters": {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"],
                       "additionalProperties": false}}}],
    "messages": [
      {"role": "system", "content": ["be brief"]},
      {"role": "developer", "content": ["rules"]},
      {"role": "user", "content": ["hi"]},
      {"role": "assistant", "reasoning_content": "hm", "content": ["so"], "tool_calls": [
        {"id": "a", "type": "function", "function": {"name": "git__log", "arguments": "{ }"}},
        {"id": "b", "type": "function", "function": {"name": "patch", "arguments": {"input": "aa"}}}]},
      {"role": "tool", "tool_call_id": "a", "content": ["[image left out: this model reads only text]",
                                                        "[audio left out: this model reads only text]"]},
      {"role": "tool", "tool_call_id": "b", "content": ["done"]}]})"_json);
}

TEST_F(Responses, ReasoningComesBackThroughItsEncryptedContentAlone) {
  engine_.Script(ReplyTokens("hm|ok$"));
  Json item = Whole(R"("include": ["reasoning.encrypted_content"])")["output"][0];
  item.erase("content");
  const Json chat = ConversationOf(fmt::format(R"("input": [{}, {{"role": "user", "content": "a"}}])", item.dump()));
  EXPECT_EQ(chat["messages"][0]["reasoning_content"], "hm");
}

TEST_F(Responses, NoEffortTurnsThinkingOffOrElseDown) {
  text_.efforts = {"low", "medium", "high"};
  const Json chat = ConversationOf(R"("reasoning": {"effort": "none"})");
  EXPECT_EQ(chat["thinking"], false);
  EXPECT_EQ(chat["reasoning_effort"], "low");
}

TEST_F(Responses, WhatCannotBeDoneIsRefusedByName) {
  const std::vector<std::array<std::string_view, 3>> cases = {
      {R"("input": null)", "input", "missing"},
      {R"("input": 7)", "input", "a string or a list"},
      {R"("previous_response_id": "resp_1")", "previous_response_id", "stores no responses"},
      {R"("conversation": "conv_1")", "conversation", "stores no responses"},
      {R"("background": true)", "background", "not supported"},
      {R"("response_format": {"type": "json_object"})", "response_format", "text.format"},
      {R"("input": [{"id": "msg_1"}])", "input[0]", "item_reference"},
      {R"("input": [{"type": "computer_call"}])", "input[0].type", "computer_call"},
      {R"("input": [{"role": "user", "content": [{"type": "input_image"}]}])", "input[0].content[0]", "input_image"},
      {R"("input": [{"type": "function_call", "name": "ls", "arguments": ""}])", "input[0].call_id", "missing"},
      {R"("tools": [{"type": "web_search"}])", "tools[0].type", "web_search"},
      {R"("tools": [{"type": "function", "name": "ls"}, {"type": "file_search"}])", "tools[1].type", "file_search"},
      {R"("tools": [{"type": "function", "function": {"name": "ls"}}])", "tools[0].name", "missing"},
      {R"("tool_choice": {"type": "web_search"})", "tool_choice.type", "web_search"},
      {R"("text": {"format": {"type": "grammar"}})", "text.format.type", "grammar"},
      {R"("max_output_tokens": 0)", "max_output_tokens", "from 1"},
  };
  for (const auto& [fields, param, message] : cases) {
    const Json error = Whole(fields, 400)["error"];
    EXPECT_EQ(error.value("param", ""), param);
    EXPECT_THAT(error.value("message", ""), HasSubstr(message));
  }
  const Json tool = {{"type", "function"}, {"name", "ls"}};
  EXPECT_EQ(Whole("\"tools\": " + Json(3000, tool).dump(), 400)["error"]["param"], "tools[2048]");
  const Json space = {{"type", "namespace"}, {"name", std::string(300, 'x')}, {"tools", {tool}}};
  EXPECT_EQ(Whole("\"tools\": " + Json(1, space).dump(), 400)["error"]["param"], "tools[0].tools[0].name");
  engine_.SetContext(5);
  EXPECT_EQ(Whole("", 400)["error"]["code"], "context_length_exceeded");
  EXPECT_EQ(Ask("/v1/responses/input_tokens", kBase, "").body,
            R"({"object":"response.input_tokens","input_tokens":5})");
  EXPECT_EQ(engine_.submitted(), 0);
}

TEST_F(Responses, FailureInAStreamFailsTheResponse) {
  engine_.Script({});
  SocketClient client(port());
  client.Send(Post(kPath, R"({"input": "a", "stream": true})"));
  engine_.Emit(0, {.status = Error(StatusCode::kUnavailable, "lost")});
  const std::vector<Json> events = EventsOf(client.Read());
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[2]["message"], "lost");
  EXPECT_EQ(events[3]["type"], "response.failed");
  EXPECT_EQ(events[3]["response"]["error"], R"({"code": "server_error", "message": "lost"})"_json);
}

}  // namespace
}  // namespace caravan::test
