#include "tests/coordinator/http/fake_cluster.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "tests/support/status.h"

namespace caravan::test {
namespace {

constexpr std::chrono::minutes kPatience{1};

class FakeTokenizer final : public Tokenizer {
 public:
  FakeTokenizer(std::mutex& gate, std::atomic<int>& kilobytes) : gate_(gate), kilobytes_(kilobytes) {}

  StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& text) const override {
    const std::lock_guard lock(gate_);
    return BytesOf(text.str());
  }

  std::string Bytes(TokenId token) const override {
    if (token < kBos) return std::string(1, static_cast<char>(token));
    if (token == kKilobyte) ++kilobytes_;
    return pieces_.at(token - kBos);
  }

  bool IsSpecial(TokenId token) const override { return token == kBos || token == kEos; }
  std::optional<TokenId> FindControl(std::string_view /*spelling*/) const override { return std::nullopt; }
  std::optional<TokenId> bos() const override { return kBos; }
  int size() const override { return kFakeVocabulary; }

 private:
  std::mutex& gate_;
  std::atomic<int>& kilobytes_;
  std::vector<std::string> pieces_ = {"<s>", "</s>", "</think>", "aE", "ND", "?\n", std::string(1000, 'k')};
};

class FakeParser final : public ReplyParser {
 public:
  FakeParser(const Tokenizer& tokenizer, bool reasoning) : tokenizer_(tokenizer), reasoning_(reasoning) {}

  void Add(TokenId token, TextDelta& bytes) override {
    reasoning_ = reasoning_ && token != kEndThink;
    if (token != kEndThink) (reasoning_ ? bytes.reasoning : bytes.content) += tokenizer_.Bytes(token);
  }
  void Finish(TextDelta& /*bytes*/) override {}
  bool in_reasoning() const override { return reasoning_; }

 private:
  const Tokenizer& tokenizer_;
  bool reasoning_;
};

class FakeChat final : public ChatFormat {
 public:
  explicit FakeChat(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // Throws without messages.
  StatusOr<ChatPrompt> Render(const nlohmann::ordered_json& request) const override {
    const std::string text = request.at("messages").back().at("content");
    return ChatPrompt{.tokens = BytesOf(text), .in_reasoning = text == "think"};
  }

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return std::make_unique<FakeParser>(tokenizer_, prompt.in_reasoning);
  }

 private:
  const Tokenizer& tokenizer_;
};

ScoredToken Score(TokenId token, const Request& request) {
  ScoredToken scored = {.token = token, .logprob = static_cast<float>(token) / -4};
  for (int i = 0; i < request.sampling.top_logprobs.value_or(0); ++i) scored.top.push_back({'A' + i, -0.5F});
  return scored;
}

void Play(const std::vector<TokenId>& script, const Request& request, const Engine::Listener& listener) {
  for (size_t i = 1; request.score_prompt && i < request.prompt.size(); ++i) {
    listener({.prompt_scores = {Score(request.prompt[i], request)}});
  }
  for (int i = 0; i < std::min(request.max_new_tokens, static_cast<int>(script.size())); ++i) {
    Update update = {.tokens = {Score(script[i], request)}};
    if (std::ranges::count(request.stop_tokens, script[i]) > 0) {
      update.finish = FinishReason::kStop;
      return listener(update);
    }
    listener(update);
  }
  listener({.finish = FinishReason::kLength});
}

}  // namespace

std::vector<TokenId> BytesOf(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

StatusOr<RequestId> FakeEngine::Submit(Request request, Listener listener) {
  const std::lock_guard lock(mutex_);
  if (state_ != ClusterState::kReady) return Error(StatusCode::kUnavailable, "the cluster is starting");
  if (entries_.size() >= capacity_) return Error(StatusCode::kResourceExhausted, "the queue is full");
  if (!script_.empty()) Play(script_, request, listener);
  entries_.push_back({std::move(request), std::move(listener)});
  changed_.notify_all();
  return entries_.size() - 1;
}

void FakeEngine::Cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  entries_.at(id).cancelled = true;
  changed_.notify_all();
}

ClusterStatus FakeEngine::Describe() const {
  return {.state = state_,
          .loaded = 0.5,
          .model = "fake",
          .vocabulary = kFakeVocabulary,
          .plan = {.context = kFakeContext}};
}

void FakeEngine::Script(std::vector<TokenId> tokens) {
  const std::lock_guard lock(mutex_);
  script_ = std::move(tokens);
}

bool FakeEngine::WaitFor(const std::function<bool()>& condition) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kPatience, condition);
}

FakeEngine::Entry& FakeEngine::Find(RequestId id) {
  WaitFor([&] { return id < entries_.size(); });
  const std::lock_guard lock(mutex_);
  return entries_.at(id);
}

Request FakeEngine::Await(RequestId id) { return Find(id).request; }

void FakeEngine::Emit(RequestId id, Update update) { Find(id).listener(std::move(update)); }

bool FakeEngine::AwaitCancel(RequestId id) {
  return WaitFor([&entry = Find(id)] { return entry.cancelled; });
}

bool FakeEngine::IsCancelled(RequestId id) {
  const Entry& entry = Find(id);
  const std::lock_guard lock(mutex_);
  return entry.cancelled;
}

size_t FakeEngine::submitted() {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

FakeCluster::FakeCluster() {
  text_.tokenizer = std::make_unique<FakeTokenizer>(tokenizing_, decoded_kilobytes_);
  text_.chat = std::make_unique<FakeChat>(*text_.tokenizer);
  text_.stop_tokens = {kEos};
  text_.sampling = {.temperature = 0.5F};
  text_.reasoning_sampling = {.temperature = 0.75F};
}

int FakeCluster::port() {
  if (!server_) {
    server_ = Must(ApiServer::Bind("127.0.0.1", 0));
    server_->Serve(options_);
    server_->Attach(engine_, text_);
  }
  return server_->port();
}

Reply FakeCluster::Ask(std::string_view request) {
  SocketClient client(port());
  client.Send(request);
  return client.Read();
}

}  // namespace caravan::test
