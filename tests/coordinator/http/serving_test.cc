// Connections, access, limits and clients that misbehave.

#include <fmt/format.h>

#include <stdexcept>
#include <thread>

#include "base/mutex.h"
#include "tests/coordinator/http/fake_cluster.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace http;
using namespace text;

using std::chrono::milliseconds;
using testing::HasSubstr;
using testing::Not;
using Serving = FakeCluster;

constexpr std::string_view kPath = "/v1/completions";
constexpr std::string_view kWhole = R"({"prompt": [1]})";
constexpr std::string_view kStreamed = R"({"prompt": [1], "stream": true})";

Update Token(TokenId token) { return {.tokens = {{.token = token}}}; }

TEST_F(Serving, TakenPortIsReportedWithItsRemedy) {
  EXPECT_THAT(ApiServer::Bind("127.0.0.1", port()), FailsWith(fmt::format("127.0.0.1:{}: the port is in use", port())));
}

TEST_F(Serving, HealthAndRequestsFollowTheClustersState) {
  engine_.SetState(ClusterState::kStarting);
  const Reply starting = Ask(Get("/health"));
  EXPECT_EQ(starting.status, 503);
  EXPECT_EQ(starting.body, R"({"state":"starting","loaded":0.5})");
  EXPECT_EQ(Ask(Post(kPath, kStreamed)).status, 503);
  engine_.SetState(ClusterState::kReady);
  EXPECT_EQ(Ask(Get("/health?probe=1")).status, 200);
}

TEST_F(Serving, OneConnectionAnswersPipelinedRequestsInOrder) {
  engine_.Script({'a'});
  SocketClient client(port());
  client.Send(Post(kPath, kStreamed) + Get("/nowhere") + "HEAD /health HTTP/1.1\r\n\r\n" + Get(kPath) +
              Post("/detokenize", R"({"tokens": [104]})") + Get("/v1/models", "Connection: close\r\n"));
  EXPECT_THAT(client.Read().body, HasSubstr("[DONE]"));
  EXPECT_EQ(client.Read().status, 404);
  EXPECT_EQ(client.ReadHead().status, 200);
  EXPECT_THAT(client.Read().head, testing::AllOf(testing::StartsWith("HTTP/1.1 405"), HasSubstr("Allow: POST")));
  EXPECT_EQ(client.Read().body, R"({"prompt":"h"})");
  EXPECT_THAT(client.Read().body, HasSubstr(R"("data":[{"id":"fake")"));
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(Serving, WrongRouteGetsTheRemedyThatFits) {
  EXPECT_THAT(Ask(Post("/chat/completions", "{}")).body, HasSubstr("base URL ending in /v1"));
  EXPECT_THAT(Ask(Post("/v1/embeddings", "{}")).body, HasSubstr("generate with /v1/chat/completions"));
  EXPECT_THAT(Ask(Post("/v1/v1/messages", "{}")).body, HasSubstr("base URL without /v1"));
}

TEST_F(Serving, ChunkedBodyMayFollowAContinueOneByteAtATime) {
  SocketClient client(port());
  client.Send("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  ASSERT_EQ(client.ReadHead().status, 100);
  for (const char byte : std::string_view("a\r\n{\"prompt\":\r\n4\r\n\"a\"}\r\n0\r\n\r\n")) client.Send({&byte, 1});
  EXPECT_EQ(client.Read().body, R"({"tokens":[256,97],"count":2})");
}

TEST_F(Serving, StreamToAnOldProxyEndsByClosing) {
  engine_.Script({'a'});
  const Reply reply =
      Ask(fmt::format("POST {} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", kPath, kStreamed.size(), kStreamed));
  EXPECT_THAT(reply.head, Not(HasSubstr("chunked")));
  EXPECT_THAT(reply.body, testing::AllOf(testing::StartsWith("data: {"), testing::EndsWith("[DONE]\n\n")));
}

TEST_F(Serving, StreamSendsHeadersAtOnceAndItsApisKeepAlivesWhileItWaits) {
  options_.keep_alive = milliseconds(5);
  constexpr std::string_view kEveryChat =
      R"({"input": "a", "messages": [{"role": "user", "content": "a"}], "max_tokens": 1, "stream": true})";
  for (const auto& [path, keep_alive] : {std::pair{"/v1/completions", ": keep-alive\n\n"},
                                         {"/v1/chat/completions", ": keep-alive\n\n"},
                                         {"/v1/responses", "event: response.in_progress\n"},
                                         {"/v1/messages", "event: ping\ndata: {\"type\":\"ping\"}\n\n"}}) {
    SocketClient client(port());
    client.Send(Post(path, path == kPath ? kStreamed : kEveryChat));
    ASSERT_EQ(client.ReadHead().status, 200);
    client.ReadChunk();
    for (int i = 0; i < 3; ++i) EXPECT_THAT(client.ReadChunk().value_or(""), testing::StartsWith(keep_alive));
  }
}

TEST_F(Serving, ClientThatLeavesCancelsItsRequestAtAnyPoint) {
  RequestId id = 0;
  for (const std::string_view body : {kWhole, kStreamed}) {
    for (const bool decoding : {false, true}) {
      SocketClient client(port());
      client.Send(Post(kPath, body));
      if (decoding) engine_.Emit(id, Token('a'));
      EXPECT_FALSE(engine_.IsCancelled(id));
      client.Close();
      EXPECT_TRUE(engine_.AwaitCancel(id++));
    }
  }
}

TEST_F(Serving, SlowTokenizingDelaysNoStreamAndItsClientMayLeave) {
  SocketClient stream(port());
  stream.Send(Post(kPath, kStreamed));
  stream.ReadHead();
  constexpr int kSlowRequests = 8;  // more than there are threads
  {
    const MutexLock hold(tokenizing_);
    for (int i = 0; i < kSlowRequests; ++i) SocketClient(port()).Send(Post(kPath, R"({"prompt": "text"})"));
    EXPECT_EQ(Ask(Get("/health")).status, 200);
    engine_.Emit(0, {.tokens = {{.token = 'a'}}, .finish = FinishReason::kLength});
    std::string events;
    while (const auto chunk = stream.ReadChunk()) events += *chunk;
    EXPECT_THAT(events, HasSubstr(R"("text":"a")"));
  }
  for (int i = 1; i <= kSlowRequests; ++i) EXPECT_TRUE(engine_.AwaitCancel(i));
}

// Wraps a tokenizer so that decoding kKilobyte blocks while a test holds `gate`.
class GatedSpelling final : public Tokenizer {
 public:
  GatedSpelling(std::unique_ptr<const Tokenizer> plain, Mutex& gate) : plain_(std::move(plain)), gate_(gate) {}

  std::string Bytes(TokenId token) const override {
    std::string bytes = plain_->Bytes(token);
    if (token != kKilobyte) return bytes;
    const MutexLock lock(gate_);
    return bytes;
  }
  StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& text) const override {
    return plain_->EncodeMarked(text);
  }
  bool IsSpecial(TokenId token) const override { return plain_->IsSpecial(token); }
  std::optional<TokenId> FindControl(std::string_view spelling) const override { return plain_->FindControl(spelling); }
  std::optional<TokenId> bos() const override { return plain_->bos(); }
  int size() const override { return plain_->size(); }

 private:
  std::unique_ptr<const Tokenizer> plain_;
  Mutex& gate_;
};

TEST_F(Serving, WritingTheScoresOfLongPromptsDelaysNoOtherStream) {
  text_.tokenizer = std::make_unique<GatedSpelling>(std::move(text_.tokenizer), tokenizing_);
  engine_.SetContext(1000);
  engine_.Script({'a'});
  const std::vector<TokenId> prompt(300, kKilobyte);
  std::deque<SocketClient> scorers;
  {
    const MutexLock hold(tokenizing_);
    for (const bool stream : {true, true, true, false, false, false}) {  // more of each kind than there are threads
      const std::string body = fmt::format(R"({{"prompt": [{}], "echo": true, "logprobs": 0, "stream": {}}})",
                                           fmt::join(prompt, ","), stream);
      scorers.emplace_back(port()).Send(Post(kPath, body));
    }
    while (decoded_kilobytes_ == 0) std::this_thread::sleep_for(milliseconds(1));
    EXPECT_THAT(Ask(Post(kPath, kStreamed)).body, HasSubstr(R"("text":"a")"));
  }
  for (SocketClient& scorer : scorers) EXPECT_THAT(scorer.Read().body, HasSubstr(R"("token_logprobs":[null,-65.5,)"));
}

class SlowReader : public FakeCluster, public testing::WithParamInterface<size_t HttpLimits::*> {};
INSTANTIATE_TEST_SUITE_P(PastEitherLimit, SlowReader,
                         testing::Values(&HttpLimits::unread_bytes, &HttpLimits::all_unread_bytes),
                         [](const auto& limit) { return limit.index == 0 ? "Own" : "Shared"; });

TEST_P(SlowReader, IsDroppedAndOthersGoOn) {
  options_.limits.unread_bytes = options_.limits.all_unread_bytes = SIZE_MAX;
  options_.limits.*GetParam() = 100'000;
  SocketClient slow(port());
  slow.Send(Post(kPath, kStreamed));
  const Update update = {.tokens = std::vector<ScoredToken>(200, {.token = kKilobyte})};
  for (int i = 0; i < 1000 && !engine_.IsCancelled(0); ++i) {
    engine_.Emit(0, update);
    ASSERT_EQ(Ask(Get("/health")).status, 200);
    // A real engine is slower than detokenizing, so this waits for the server to catch up.
    while (decoded_kilobytes_ < 200 * (i + 1) && !engine_.IsCancelled(0)) std::this_thread::sleep_for(milliseconds(1));
  }
  EXPECT_TRUE(engine_.AwaitCancel(0));
}

TEST_F(Serving, OneEventOverTheUnreadLimitDoesNotEndItsStream) {
  options_.limits.unread_bytes = 1000;
  SocketClient client(port());
  client.Send(Post(kPath, kStreamed));
  client.ReadHead();
  engine_.Emit(0, {.tokens = std::vector<ScoredToken>(200, {.token = kKilobyte}), .finish = FinishReason::kLength});
  std::string events;
  while (const auto chunk = client.ReadChunk()) events += *chunk;
  EXPECT_THAT(events, testing::EndsWith("[DONE]\n\n"));
}

TEST_F(Serving, StalledClientIsDroppedButAWaitingOneIsNot) {
  options_.limits.stall_timeout = milliseconds(500);
  SocketClient waiting(port());
  waiting.Send(Post(kPath, kWhole));
  engine_.Await(0);
  SocketClient stalled(port());
  stalled.Send("POST /tokenize HTTP/1.1\r\nContent-Length: 5\r\n\r\n{");
  EXPECT_EQ(stalled.ReadToEnd(), "");
  engine_.Emit(0, {.finish = FinishReason::kLength});
  EXPECT_EQ(waiting.Read().status, 200);
}

TEST_F(Serving, FailureOfOneChoiceEndsTheOthersAndIsReported) {
  SocketClient client(port());
  const Update failure = {.status = Error(StatusCode::kUnavailable, "worker left-0 is lost")};
  client.Send(Post(kPath, R"({"prompt": [1], "n": 2})"));
  engine_.Emit(1, failure);
  EXPECT_EQ(client.Read().status, 503);
  EXPECT_TRUE(engine_.AwaitCancel(0));

  client.Send(Post(kPath, kStreamed));
  engine_.Emit(2, failure);
  EXPECT_THAT(client.Read().body, HasSubstr(R"(data: {"error":{"message":"worker left-0 is lost")"));
}

TEST_F(Serving, FullQueueRefusesTheWholeRequest) {
  engine_.SetCapacity(1);
  const Reply reply = Ask(Post(kPath, R"({"prompt": [1], "n": 2, "stream": true})"));
  EXPECT_EQ(reply.status, 429);
  EXPECT_THAT(reply.head, HasSubstr("Retry-After"));
  EXPECT_TRUE(engine_.AwaitCancel(0));
}

TEST_F(Serving, OversizedRequestsAreRefusedWithoutBeingKept) {
  options_.limits = {.header_bytes = 20'000, .body_bytes = 100'000, .waiting_body_bytes = 50'000};
  EXPECT_EQ(Ask("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 100001\r\n\r\n").status, 413);
  EXPECT_EQ(Ask(Post(kPath, std::string(2'000'000, ' '))).status, 413);
  const std::string chunked = "POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  EXPECT_EQ(Ask(chunked + "fffff\r\n").status, 413);
  EXPECT_EQ(Ask(chunked + "1;" + std::string(100'000, 'x')).status, 400);
  EXPECT_EQ(Ask(Get("/health", "X: " + std::string(30'000, 'x') + "\r\n")).status, 431);
  EXPECT_EQ(Ask(Post(kPath, std::string(60'000, ' '))).status, 429);
  EXPECT_EQ(Ask(Post("/tokenize", R"({"prompt": "a"})" + std::string(40'000, ' '))).status, 200);
  EXPECT_EQ(Ask("\x16\x03\x01 hello\r\n\r\n").status, 400);
}

TEST_F(Serving, ConnectionPastTheLimitDisplacesAnIdleOneOrIsRefusedUntilOneCloses) {
  options_.limits.connections = 1;
  SocketClient silent(port());
  silent.Send("GET /health HT");
  SocketClient first(port());
  first.Send(Post(kPath, kWhole));
  engine_.Await(0);
  EXPECT_EQ(silent.ReadToEnd(), "");
  EXPECT_EQ(Ask(Get("/health")).status, 429);
  first.Close();
  int status = 0;
  for (int i = 0; i < 1000 && (status = Ask(Get("/health")).status) != 200; ++i)
    std::this_thread::sleep_for(milliseconds(10));
  EXPECT_EQ(status, 200);
}

TEST_F(Serving, HandlerThatThrowsGivesAServerError) {
  FailRendering([](const Conversation& /*conversation*/) -> Status { throw std::logic_error("a bug"); });
  EXPECT_EQ(Ask(Post("/v1/chat/completions", R"({"messages": [{"role": "user", "content": "a"}]})")).status, 500);
  EXPECT_EQ(Ask(Get("/health")).status, 200);
}

TEST_F(Serving, ForeignWebPageCannotUseAClusterWithoutAKey) {
  for (const char* headers :
       {"Host: rebound.example:8080\r\n", "Host: localhost.example\r\n", "Host: 127.0.0.1.example\r\n",
        "Host: localhost:8080\r\nOrigin: https://page.example\r\n",
        "Host: localhost:8080\r\nOrigin: http://localhost:3000\r\n", "Host: localhost:8080\r\nOrigin: null\r\n"}) {
    EXPECT_EQ(Ask(Post(kPath, kWhole, headers)).status, 403) << headers;
  }
  EXPECT_EQ(engine_.submitted(), 0);
  for (const char* headers :
       {"Host: 127.0.0.1:1\r\n", "Host: [::1]:1\r\n", "Host: LocalHost\r\n", "Host: host.docker.internal:1\r\n",
        "Host: localhost:1\r\nOrigin: http://localhost:1\r\n"}) {
    EXPECT_EQ(Ask(Get("/v1/models", headers)).status, 200) << headers;
  }
}

TEST_F(Serving, MetricsCountEachRequestUnderItsRoute) {
  engine_.Script({'a'});
  Ask(Post(kPath, kWhole));
  Ask(Post("/v1/messages", "{"));
  const Reply reply = Ask(Get("/metrics"));
  EXPECT_THAT(reply.head, HasSubstr("Content-Type: text/plain"));
  EXPECT_THAT(reply.body, testing::ContainsRegex(R"(requests_total\{[^}]*"/v1/completions"[^}]*\} 1)"));
  EXPECT_THAT(reply.body, testing::ContainsRegex(R"(requests_total\{[^}]*"/v1/messages"[^}]*\} 1)"));
}

TEST_F(Serving, KeyGuardsAllButHealthAndThePage) {
  options_.api_key = "key";
  EXPECT_EQ(Ask(Get("/health")).status, 200);
  EXPECT_THAT(Ask(Get("/")).head, HasSubstr("Content-Type: text/html"));
  EXPECT_EQ(Ask(Get("/metrics")).status, 401);
  for (const char* headers :
       {"", "Authorization: Bearer ke\r\n", "Authorization: Bearer kez\r\n", "Authorization: key\r\n"}) {
    EXPECT_EQ(Ask(Get("/status", headers)).status, 401) << headers;
    EXPECT_EQ(Ask(Post(kPath, kWhole, headers)).status, 401) << headers;
  }
  for (const char* headers :
       {"Authorization: Bearer key\r\nHost: llm.example\r\n", "authorization: bearer key\r\n", "X-Api-Key: key\r\n"}) {
    EXPECT_EQ(Ask(Get("/status", headers)).status, 200) << headers;
  }
}

TEST_F(Serving, AllowedHostsAreAdmittedFromTheirOwnPagesAlone) {
  options_.allowed_hosts = {"llm.Example"};
  EXPECT_EQ(Ask(Get("/status", "Host: LLM.example\r\nOrigin: https://LLM.example\r\n")).status, 200);
  EXPECT_EQ(Ask(Get("/status", "Host: llm.example\r\nOrigin: https://page.example\r\n")).status, 403);
  EXPECT_EQ(Ask(Get("/health", "Host: a.llm.example\r\n")).status, 403);
}

TEST_F(Serving, RoutesWithoutAKeyTakeNoBody) {
  EXPECT_EQ(Ask(Get("/health", "Content-Length: 30000000\r\n")).status, 400);
  EXPECT_EQ(Ask(Get("/", "Transfer-Encoding: chunked\r\n")).status, 400);
  EXPECT_EQ(Ask(Get("/health", "Content-Length: 0\r\n")).status, 200);
}

TEST_F(Serving, LargeWholeReplyArrivesWhole) {
  SocketClient client(port());
  client.Send(Post(kPath, kWhole));
  engine_.Emit(0, {.tokens = std::vector<ScoredToken>(1000, {.token = 'a'}), .finish = FinishReason::kLength});
  EXPECT_THAT(client.Read().body, HasSubstr('"' + std::string(1000, 'a') + '"'));
}

TEST_F(Serving, GracefulStopRefusesNewRequestsAndWaitsForRunningOnes) {
  SocketClient idle(port());
  SocketClient running(port());
  running.Send(Post(kPath, kStreamed));
  engine_.Await(0);
  server_->StopAdmitting();
  const Reply health = Ask(Get("/health"));
  EXPECT_EQ(health.status, 503);
  EXPECT_THAT(health.body, HasSubstr("stopping"));
  EXPECT_EQ(Ask(Post(kPath, kWhole)).status, 503);
  EXPECT_FALSE(server_->WaitUntilIdle(milliseconds(1)));
  engine_.Emit(0, {.tokens = {{.token = 'a'}}, .finish = FinishReason::kLength});
  EXPECT_TRUE(server_->WaitUntilIdle(std::chrono::minutes(1)));
  server_->Stop();
  EXPECT_THAT(running.Read().body, testing::EndsWith("[DONE]\n\n"));
}

class Admin : public FakeCluster {
 protected:
  static constexpr std::string_view kAdmin = "Authorization: Bearer secret\r\n";
  static constexpr std::string_view kChange = R"({"node": "left", "workers": 2})";

  Admin() {
    options_ = {.api_key = "key",
                .admin_token = "secret",
                .on_shutdown = [this] { ++calls_; },
                .on_scale = [this](const std::string& node, int workers) { return Change(node, workers); },
                .on_drain = [this](const std::string& node) { return Change(node, 0); }};
  }
  ~Admin() override { server_.reset(); }

  Status Change(const std::string& node, int workers) {
    ++calls_;
    calls_.notify_all();
    const MutexLock lock(changing_);
    return workers == 2 ? OkStatus() : Error(StatusCode::kResourceExhausted, "{} cannot have {}", node, workers);
  }

  std::atomic<int> calls_ = 0;
  Mutex changing_;  // hold it to make a change of plan wait
};

TEST_F(Admin, RoutesNeedTheAdminSecret) {
  for (const char* path : {"/shutdown", "/scale", "/drain"}) {
    for (const char* headers : {"", "Authorization: Bearer key\r\n", "Authorization: Bearer secreT\r\n"}) {
      EXPECT_EQ(Ask(Post(path, kChange, headers)).status, 403) << path << headers;
    }
  }
  EXPECT_EQ(calls_, 0);
  EXPECT_EQ(Ask(Post("/shutdown", "", kAdmin)).status, 202);
  server_->Stop();
  EXPECT_EQ(calls_, 1);
}

TEST_F(Admin, NobodyShutsDownAClusterWithoutCredentials) {
  options_ = {};
  EXPECT_EQ(Ask(Post("/shutdown", "", "Authorization: Bearer \r\n")).status, 403);
}

TEST_F(Admin, LongChangeDelaysNothingButAnother) {
  engine_.Script({'a'});
  SocketClient owner(port());
  {
    const MutexLock hold(changing_);
    owner.Send(Post("/scale", kChange, kAdmin));
    calls_.wait(0);
    for (int i = 0; i < 8; ++i) EXPECT_THAT(Ask(Post("/drain", kChange, kAdmin)).body, HasSubstr("in progress"));
    EXPECT_EQ(Ask(Post(kPath, kWhole, "X-Api-Key: key\r\n")).status, 200);
  }
  EXPECT_EQ(owner.Read().status, 200);
  const Reply refused = Ask(Post("/drain", kChange, kAdmin));
  EXPECT_EQ(refused.status, 409);
  EXPECT_THAT(refused.body, HasSubstr("left cannot have 0"));
}

TEST_F(Admin, WrongChangeIsRefusedByItsField) {
  for (const auto& [body, field] : {std::pair{R"({"node": "left"})", "workers"},
                                    {R"({"node": "left", "workers": -1})", "workers"},
                                    {R"({"node": 1, "workers": 2})", "node"}}) {
    EXPECT_THAT(Ask(Post("/scale", body, kAdmin)).body, HasSubstr(fmt::format(R"("param":"{}")", field)));
  }
  EXPECT_EQ(calls_, 0);
}

TEST_F(Serving, StoppingCancelsRequestsAndLateUpdatesAreHarmless) {
  SocketClient client(port());
  client.Send(Post(kPath, kStreamed));
  client.ReadHead();
  server_.reset();
  EXPECT_TRUE(engine_.IsCancelled(0));
  engine_.Emit(0, Token('a'));
  EXPECT_THAT(client.ReadToEnd(), Not(HasSubstr("[DONE]")));
}

}  // namespace
}  // namespace caravan::test
