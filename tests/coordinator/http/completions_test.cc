// What requests mean, and the shapes of their replies.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "coordinator/text/request_json.h"
#include "tests/coordinator/http/fake_cluster.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace text;

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kText = "/v1/completions";
constexpr std::string_view kChat = "/v1/chat/completions";

class Completions : public FakeCluster {
 protected:
  // `fields` are added to a small valid request.
  static std::string Body(std::string_view path, std::string_view fields) {
    return fmt::format("{{{}{}{}}}",
                       path == kChat ? R"("messages": [{"role": "user", "content": "hi"}])" : R"("prompt": "hi")",
                       fields.empty() ? "" : ", ", fields);
  }

  Json Whole(std::string_view path, std::string_view fields = "") {
    const Reply reply = Ask(Post(path, Body(path, fields)));
    EXPECT_EQ(reply.status, 200) << reply.body;
    return Json::parse(reply.body);
  }

  std::vector<Json> Chunks(std::string_view path, const std::string& fields) {
    const Reply reply = Ask(Post(path, Body(path, fields + R"(, "stream": true)")));
    EXPECT_TRUE(reply.body.ends_with("\n\ndata: [DONE]\n\n"));
    return EventsOf(reply);
  }

  // Both APIs, streamed and whole, give this text and finish reason.
  void ExpectText(const std::string& fields, const std::string& text, const std::string& finish) {
    for (const std::string_view path : {kText, kChat}) {
      SCOPED_TRACE(path);
      const Json choice = Whole(path, fields)["choices"][0];
      EXPECT_EQ(path == kText ? choice["text"] : choice["message"]["content"], text);
      EXPECT_EQ(choice["finish_reason"], finish);

      std::string joined;
      const std::vector<Json> chunks = Chunks(path, fields);
      for (const Json& chunk : chunks) {
        joined += chunk.value(Json::json_pointer(path == kText ? "/choices/0/text" : "/choices/0/delta/content"), "");
      }
      EXPECT_EQ(joined, text);
      EXPECT_EQ(chunks.back()["choices"][0]["finish_reason"], finish);
    }
  }

  void ExpectRefusal(std::string_view path, const std::string& body, const Json& param, std::string_view message) {
    SCOPED_TRACE(body.substr(0, 100));
    const Reply reply = Ask(Post(path, body));
    ASSERT_EQ(reply.status, 400);
    const Json error = Json::parse(reply.body).at("error");
    EXPECT_EQ(error.at("type"), "invalid_request_error");
    EXPECT_EQ(error.at("param"), param);
    EXPECT_THAT(error.at("message").get<std::string>(), HasSubstr(message));
    EXPECT_LT(reply.body.size(), 500);
    EXPECT_EQ(engine_.submitted(), 0);
  }
};

TEST_F(Completions, ChatReplyHasOpenAisShapeWithReasoningApart) {
  engine_.Script({'h', 'm', kEndThink, 'o', 'k', kEos});
  Json reply =
      Whole(kChat, R"("messages": [{"role": "user", "content": "think"}], "model": "any", "return_token_ids": true)");
  EXPECT_TRUE(reply["id"].get<std::string>().starts_with("chatcmpl-"));
  EXPECT_GT(reply["created"], 1'700'000'000);
  EXPECT_GE(reply["usage"]["completion_tokens_details"]["reasoning_tokens"], 2);
  reply.erase("id");
  reply.erase("created");
  reply["usage"].erase("completion_tokens_details");
  EXPECT_EQ(reply, Json::parse(R"({
    "object": "chat.completion", "model": "fake",
    "choices": [{"index": 0, "logprobs": null, "finish_reason": "stop", "token_ids": [104, 109, 258, 111, 107, 257],
                 "message": {"role": "assistant", "content": "ok", "reasoning_content": "hm", "refusal": null}}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 6, "total_tokens": 11,
              "prompt_tokens_details": {"cached_tokens": 0}}})"));
  EXPECT_EQ(engine_.Await(0).sampling.temperature, text_.reasoning_sampling.temperature);
}

TEST_F(Completions, ChatStreamOpensWithTheRoleAndEndsWithUsage) {
  engine_.Script({'h', kEndThink, 'o', kEos});
  const auto chunks =
      Chunks(kChat, R"("messages": [{"role": "user", "content": "think"}], "stream_options": {"include_usage": true})");
  Json deltas;
  for (size_t i = 0; i + 1 < chunks.size(); ++i) {
    EXPECT_EQ(chunks[i].at("usage"), nullptr);
    EXPECT_EQ(chunks[i].at("id"), chunks.back().at("id"));
    EXPECT_EQ(chunks[i].at("object"), "chat.completion.chunk");
    deltas.push_back(chunks[i]["choices"][0]["delta"]);
  }
  EXPECT_EQ(deltas, R"([{"role": "assistant", "content": ""}, {"reasoning_content": "h"}, {"content": "o"}, {}])"_json);
  EXPECT_EQ(chunks.back().at("choices"), Json::array());
  EXPECT_EQ(chunks.back()["usage"]["completion_tokens"], 4);
}

TEST_F(Completions, CallsHaveTheirIdAndNameOnceAndStopStringsSpareThem) {
  engine_.Script(ReplyTokens("<ls>{}<cat>{}$"));
  const Json choice = Whole(kChat, R"("stop": "}")")["choices"][0];
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_EQ(choice["message"].at("content"), nullptr);
  EXPECT_EQ(choice["message"]["tool_calls"], R"([
      {"id": "call_0", "type": "function", "function": {"name": "ls", "arguments": "{}"}},
      {"id": "call_1", "type": "function", "function": {"name": "cat", "arguments": "{}"}}])"_json);

  const auto chunks = Chunks(kChat, R"("max_tokens": 5)");
  ASSERT_EQ(chunks.size(), 4);
  EXPECT_EQ(chunks[1]["choices"][0]["delta"], R"({"tool_calls": [
      {"index": 0, "id": "call_0", "type": "function", "function": {"name": "ls", "arguments": ""}}]})"_json);
  EXPECT_EQ(chunks[2]["choices"][0]["delta"], R"({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]})"_json);
  EXPECT_EQ(chunks[3]["choices"][0]["finish_reason"], "length");
}

TEST_F(Completions, CachedTokensCountOnceForAllSamplesAndTurnEndsReachTheEngine) {
  engine_.Script({'a'});
  engine_.SetCachedTokens(1);
  EXPECT_EQ(Whole(kChat, R"("n": 3)")["usage"]["prompt_tokens_details"]["cached_tokens"], 1);
  EXPECT_THAT(engine_.Await(2).turn_ends, ElementsAre(1));
}

TEST_F(Completions, StreamTellsItsProgressBeforeItEchoesThePrompt) {
  SocketClient client(port());
  client.Send(Post(kText, R"({"prompt": "abc", "stream": true, "echo": true, "return_progress": true})"));
  engine_.Emit(0, {.cached_tokens = 1});
  Update progress;
  progress.prompt_done = 2;
  engine_.Emit(0, progress);
  engine_.Emit(0, {.tokens = {{.token = 'd'}}, .finish = FinishReason::kLength});
  const auto chunks = EventsOf(client.Read());
  ASSERT_EQ(chunks.size(), 2);
  EXPECT_EQ(chunks[0].at("prompt_progress"), R"({"total": 4, "cache": 1, "processed": 2})"_json);
  EXPECT_EQ(chunks[0]["choices"][0]["text"], "");
  EXPECT_EQ(chunks[1]["choices"][0]["text"], "abcd");
}

TEST_F(Completions, SettingsReachTheEngine) {
  engine_.Script({'a'});
  Whole(kText, R"("temperature": 0.25, "top_p": 0.5, "top_k": 7, "min_p": 0.125, "presence_penalty": -1,
      "frequency_penalty": 2, "repetition_penalty": 1.5, "seed": 18446744073709551615, "logit_bias": {"65": -100},
      "max_tokens": 3.0, "ignore_eos": true, "stop_token_ids": [9], "logprobs": 0, "cache_prompt": false,
      "speculation": false)");
  const Request request = engine_.Await(0);
  const SamplingParams& s = request.sampling;
  EXPECT_THAT(request.prompt, ElementsAre(kBos, 'h', 'i'));
  EXPECT_THAT(
      (std::vector{s.temperature, s.top_p, s.min_p, s.presence_penalty, s.frequency_penalty, s.repetition_penalty}),
      ElementsAre(0.25, 0.5, 0.125, -1, 2, 1.5));
  EXPECT_EQ(s.top_k, 7);
  EXPECT_EQ(s.seed, UINT64_MAX);
  EXPECT_EQ(s.top_logprobs, 0);
  EXPECT_THAT(s.logit_bias, ElementsAre(testing::FieldsAre(65, -100)));
  EXPECT_EQ(request.max_new_tokens, 3);
  EXPECT_THAT(request.stop_tokens, ElementsAre(9));
  EXPECT_FALSE(request.score_prompt || request.use_cache || request.speculate);
}

TEST_F(Completions, NullsAndHarmlessFieldsKeepTheDefaults) {
  engine_.Script({'a'});
  const std::string fields =
      R"("temperature": null, "stop": null, "seed": -1, "top_k": -1, "user": "me", "store": false,
      "tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "best_of": 1, "something_new": {})";
  Whole(kText, fields);
  Whole(kChat, fields);
  EXPECT_EQ(engine_.Await(0).max_new_tokens, 16);
  EXPECT_GE(engine_.Await(1).max_new_tokens, kFakeContext);
  EXPECT_EQ(engine_.Await(1).sampling.temperature, text_.sampling.temperature);
  EXPECT_EQ(engine_.Await(1).sampling.top_k, 0);
  EXPECT_NE(engine_.Await(0).sampling.seed, engine_.Await(1).sampling.seed);
}

TEST_F(Completions, EachPromptOfABatchGetsItsSamples) {
  engine_.Script({'!'});
  const Json reply = Whole(kText, R"("prompt": ["a", [98, 99]], "n": 2, "seed": 5, "echo": true)");
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(reply["choices"].at(i)["index"], i);
    EXPECT_EQ(reply["choices"].at(i)["text"], i < 2 ? "a!" : "bc!");
    EXPECT_EQ(engine_.Await(i).sampling.seed, 5 + i % 2);
  }
  EXPECT_EQ(reply["usage"]["prompt_tokens"], 4);
  EXPECT_EQ(reply["usage"]["completion_tokens"], 4);
}

TEST_F(Completions, EchoWithLogprobsScoresEachPromptToken) {
  engine_.Script({'x'});
  const std::string fields = R"("prompt": "Ab", "echo": true, "logprobs": 1, "max_tokens": 0)";
  const Json expected = R"({"index": 0, "text": "Ab", "finish_reason": "length", "logprobs": {
      "tokens": ["<s>", "A", "b"], "token_logprobs": [null, -16.25, -24.5], "text_offset": [0, 0, 1],
      "top_logprobs": [null, {"A": -0.5}, {"A": -0.5, "b": -24.5}]}})"_json;
  EXPECT_EQ(Whole(kText, fields)["choices"][0], expected);
  EXPECT_EQ(Chunks(kText, fields).at(0)["choices"][0], expected);

  const Json longer = Whole(kText, R"("prompt": [195, 169, 98], "echo": true, "logprobs": 0)")["choices"][0];
  EXPECT_EQ(longer["text"], "ébx");
  EXPECT_EQ(longer["logprobs"]["text_offset"], "[0, 1, 1, 2]"_json);
}

TEST_F(Completions, StopStringSpansTokensAndCancelsTheRest) {
  engine_.Script({kAe, kNd, 'x', 'y'});
  ExpectText(R"("stop": "END")", "a", "stop");
  EXPECT_TRUE(engine_.AwaitCancel(0));
  EXPECT_EQ(Whole(kText, R"("stop": "END")")["usage"]["completion_tokens"], 2);
}

TEST_F(Completions, StopStringInsideATokenKeepsWhatCameBefore) {
  engine_.Script({kQuestionNewline, 'x'});
  ExpectText(R"("stop": ["zzz", "\n"])", "?", "stop");
}

TEST_F(Completions, UnfinishedStopStringIsDelivered) {
  engine_.Script({'E', 'N', kEos});
  ExpectText(R"("stop": "END")", "EN", "stop");
  ExpectText(R"("stop": "END", "max_tokens": 2)", "EN", "length");
}

TEST_F(Completions, RequestsOwnStopTokenIsLeftOutOfTheText) {
  engine_.Script(BytesOf("abc"));
  ExpectText(R"("stop_token_ids": [98])", "a", "stop");
}

TEST_F(Completions, CharacterOfFourTokensArrivesWholeOrNotAtAll) {
  engine_.Script(BytesOf("🐪"));
  ExpectText(R"("max_tokens": 4)", "🐪", "length");
  ExpectText(R"("max_tokens": 2)", "", "length");
  EXPECT_EQ(Whole(kText, R"("logprobs": 0)")["choices"][0]["logprobs"]["tokens"][0], R"(bytes:\xf0)");
  const std::string fields = R"("logprobs": true, "top_logprobs": 1)";
  const Json first = R"({"token": "bytes:\\xf0", "logprob": -60, "bytes": [240],
                         "top_logprobs": [{"token": "A", "logprob": -0.5, "bytes": [65]}]})"_json;
  EXPECT_EQ(Whole(kChat, fields)["choices"][0]["logprobs"]["content"][0], first);
  EXPECT_EQ(Chunks(kChat, fields).at(1)["choices"][0]["logprobs"]["content"][0], first);
}

TEST_F(Completions, WrongFieldsAreNamed) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"temperature", R"("hot")", R"(not "hot")"},
      {"temperature", "-0.1", "from 0"},
      {"temperature", "NaN", "not valid JSON"},
      {"temperature", "1e999", "overflow"},
      {"top_p", "1.5", "from 0 to 1"},
      {"top_k", "1.5", "whole number"},
      {"min_p", "[]", "a list of 0"},
      {"repetition_penalty", "0", "from 0.01"},
      {"presence_penalty", "3", "from -2 to 2"},
      {"max_tokens", "-1", "not -1"},
      {"max_tokens", "4294967297", "4294967297"},
      {"n", "0", "from 1"},
      {"seed", "0.5", "whole number"},
      {"stream", R"("true")", "true or false"},
      {"stream_options", "true", "an object"},
      {"logprobs", "21", "21"},
      {"model", "7", "a string"},
      {"stop", "[1]", "strings"},
      {"stop", Json(std::string(2000, 'x')).dump(), "1024 bytes"},
      {"stop", "\"\xff\"", "UTF-8"},
      {"stop", R"("\ud800")", "surrogate"},
      {"logit_bias", R"({"265": 1})", "from 0 to 264"},
      {"logit_bias", R"({"x": 1})", "token id"},
      {"metadata", std::string(100'000, '['), "64 levels"},
      {"functions", R"([{"name": "ls"}])", "not supported"},
      {"best_of", "3", "not supported"},
      {"min_tokens", "3", "not supported"},
  };
  for (const auto& [field, value, message] : cases) {
    for (const std::string_view path : {kText, kChat}) {
      ExpectRefusal(path, Body(path, fmt::format(R"("{}": {})", field, value)), field, message);
    }
  }
  ExpectRefusal(kText, Body(kText, R"("logit_bias": {"5": 101})"), "logit_bias.5", "101");
  ExpectRefusal(kChat, Body(kChat, R"("top_logprobs": 2)"), "top_logprobs", "needs logprobs");
  ExpectRefusal(kText, Body(kText, R"("tools": [{"type": "function"}])"), "tools", "not supported");
  ExpectRefusal(kText, Body(kText, R"("response_format": {"type": "json_object"})"), "response_format",
                "not supported");
}

TEST_F(Completions, WrongPromptsAndBodiesAreExplained) {
  ExpectRefusal(kText, "{}", "prompt", "missing");
  ExpectRefusal(kText, R"({"prompt": []})", "prompt", "no tokens");
  ExpectRefusal(kText, R"({"prompt": {}})", "prompt", "an object");
  ExpectRefusal(kText, R"({"prompt": [1, 265]})", "prompt[1]", "from 0 to 264");
  ExpectRefusal(kText, R"({"prompt": [[1], [2, -1]]})", "prompt[1][1]", "not -1");
  ExpectRefusal(kText, R"({"prompt": ["a", "b"], "n": 65})", "n", "130 choices");
  ExpectRefusal(kText, "", nullptr, "not valid JSON");
  ExpectRefusal(kText, "[]", nullptr, "JSON object");
  ExpectRefusal(kText, R"({"prompt": "a"} x)", nullptr, "not valid JSON");
  Json wide;
  for (size_t i = 0; i <= kMaxJsonKeys; ++i) wide["metadata"][std::to_string(i)] = 0;
  ExpectRefusal(kText, wide.dump(), "metadata", "4096 keys");
}

TEST_F(Completions, PromptThatFillsTheContextGetsBothCountsButCanBeScored) {
  const std::string prompt = "\"prompt\": " + Json(std::vector<int>(kFakeContext, 'a')).dump();
  ExpectRefusal(kText, Body(kText, prompt), "prompt", "is 100 tokens, and a prompt of 100");
  EXPECT_THAT(Ask(Post(kText, Body(kText, prompt))).body, HasSubstr(R"("code":"context_length_exceeded")"));
  engine_.Script({'x'});
  EXPECT_EQ(Whole(kText, prompt + R"(, "max_tokens": 0, "echo": true, "logprobs": 0)")["usage"]["total_tokens"], 100);
}

}  // namespace
}  // namespace caravan::test
