#include "tests/coordinator/http/fake_cluster.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <sstream>

#include "coordinator/text/chat/template_variables.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace http;
using namespace text;

constexpr std::chrono::minutes kTimeout{1};

class FakeTokenizer final : public Tokenizer {
 public:
  FakeTokenizer(Mutex& gate, std::atomic<int>& kilobytes) : gate_(gate), kilobytes_(kilobytes) {}

  StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& text) const override {
    const MutexLock lock(gate_);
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
  Mutex& gate_;
  std::atomic<int>& kilobytes_;
  std::vector<std::string> pieces_ = {"<s>",    "</s>",       "</think>", "aE", "ND", "?\n", std::string(1000, 'k'),
                                      "<call>", "<arguments>"};
};

class FakeParser final : public ReplyParser {
 public:
  FakeParser(const Tokenizer& tokenizer, bool reasoning) : tokenizer_(tokenizer), reasoning_(reasoning) {}

  void Add(TokenId token, TextDelta& bytes) override {
    reasoning_ = reasoning_ && token != kEndThink;
    if (token == kCall) {
      name_.emplace();
    } else if (token == kArguments) {
      bytes.Append(ToolCallDelta{.index = calls_, .id = fmt::format("call_{}", calls_), .name = name_.value_or("")});
      name_.reset();
      ++calls_;
    } else if (name_) {
      *name_ += tokenizer_.Bytes(token);
    } else if (calls_ > 0) {
      bytes.Append(ToolCallDelta{.index = calls_ - 1, .arguments = tokenizer_.Bytes(token)});
    } else if (token != kEndThink) {
      (reasoning_ ? bytes.reasoning : bytes.content) += tokenizer_.Bytes(token);
    }
  }
  void Finish(TextDelta& /*bytes*/) override {}
  bool in_reasoning() const override { return reasoning_; }

 private:
  const Tokenizer& tokenizer_;
  bool reasoning_;
  std::optional<std::string> name_;
  int calls_ = 0;
};

std::vector<std::string> TextsOf(const ChatMessage& message) {
  std::vector<std::string> texts;
  for (const ContentPart& part : message.content) {
    std::visit([&texts](const TextPart& text) { texts.push_back(text.text); }, part);
  }
  return texts;
}

nlohmann::json Describe(const ToolChoice& choice) {
  const char* mode = choice.requires_call() ? "required" : choice.mode == ToolChoice::Mode::kNone ? "none" : "auto";
  if (!choice.allowed) return mode;
  nlohmann::json tools;
  for (const ToolChoice::Name& tool : *choice.allowed) {
    tools.push_back({{"type", "function"}, {"function", {{"name", tool.name}}}});
  }
  if (choice.mode == ToolChoice::Mode::kNamed) return tools.at(0);
  return {{"type", "allowed_tools"}, {"allowed_tools", {{"mode", mode}, {"tools", tools}}}};
}

nlohmann::json Describe(const ResponseFormat& format) {
  if (format.type == ResponseFormat::Type::kJsonObject) return {{"type", "json_object"}};
  return {{"type", "json_schema"}, {"json_schema", {{"schema", format.schema}, {"strict", format.strict}}}};
}

// Settings that have their default values are left out.
nlohmann::json Describe(const Conversation& conversation) {
  nlohmann::json body;
  const Json variables = TemplateVariables(conversation, {.has_developer_role = true});
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    nlohmann::json& message = body["messages"][i] = variables["messages"][i];
    message["content"] = TextsOf(conversation.messages[i]);
    const std::vector<ToolCall>& calls = conversation.messages[i].tool_calls;
    for (size_t j = 0; j < calls.size(); ++j) message["tool_calls"][j]["function"]["arguments"] = calls[j].arguments;
  }
  for (const char* key : {"tools", "thinking", "reasoning_effort"}) {
    if (!Member(variables, key).is_null()) body[key] = variables[key];
  }
  if (conversation.thinking.keep_history) body["chat_template_kwargs"]["preserve_thinking"] = true;
  if (!conversation.parallel_tool_calls) body["parallel_tool_calls"] = false;
  if (const nlohmann::json choice = Describe(conversation.tool_choice); choice != "auto") body["tool_choice"] = choice;
  if (conversation.response_format.type != ResponseFormat::Type::kText) {
    body["response_format"] = Describe(conversation.response_format);
  }
  return body;
}

class FakeChat final : public ChatFormat {
 public:
  FakeChat(const Tokenizer& tokenizer, RenderLog& log) : tokenizer_(tokenizer), log_(log) {}

  std::unique_ptr<ReplyParser> NewParser(const ChatPrompt& prompt) const override {
    return std::make_unique<FakeParser>(tokenizer_, prompt.in_reasoning);
  }

 private:
  StatusOr<ChatPrompt> Write(const Conversation& conversation, Purpose /*purpose*/) const override {
    std::string text;
    for (const std::string& part : TextsOf(conversation.messages.back())) text += part;
    const MutexLock lock(log_.mutex);
    log_.conversation = conversation;
    if (log_.check) RETURN_IF_ERROR(log_.check(conversation));
    return ChatPrompt{.tokens = BytesOf(text), .in_reasoning = text == "think", .turn_ends = {1}};
  }

  const Tokenizer& tokenizer_;
  RenderLog& log_;
};

ScoredToken Score(TokenId token, const Request& request) {
  ScoredToken scored = {.token = token, .logprob = static_cast<float>(token) / -4};
  for (int i = 0; i < request.sampling.top_logprobs.value_or(0); ++i) scored.top.push_back({'A' + i, -0.5F});
  return scored;
}

}  // namespace

void FakeEngine::Play(const Request& request, const Listener& listener) const {
  listener({.cached_tokens = cached_tokens_.load()});
  for (size_t i = 1; request.score_prompt && i < request.prompt.size(); ++i) {
    listener({.prompt_scores = {Score(request.prompt[i], request)}});
  }
  Update update;
  for (int i = 0; i < std::min(request.max_new_tokens, static_cast<int>(script_.size())); ++i) {
    update.tokens.push_back(Score(script_[i], request));
    if (std::ranges::count(request.stop_tokens, script_[i]) > 0) {
      update.finish = FinishReason::kStop;
      return listener(update);
    }
    if (std::ssize(update.tokens) == tokens_per_step_) listener(std::exchange(update, {}));
  }
  update.finish = FinishReason::kLength;
  listener(update);
}

std::vector<TokenId> ReplyTokens(std::string_view reply) {
  std::vector<TokenId> tokens = BytesOf(reply);
  for (const auto& [mark, token] : {std::pair{'|', kEndThink}, {'<', kCall}, {'>', kArguments}, {'$', kEos}}) {
    std::ranges::replace(tokens, TokenId{mark}, TokenId{token});
  }
  return tokens;
}

std::vector<nlohmann::json> EventsOf(const Reply& reply) {
  EXPECT_THAT(reply.head, testing::HasSubstr("text/event-stream"));
  EXPECT_TRUE(reply.body.ends_with("\n\n"));
  std::vector<nlohmann::json> events;
  std::istringstream lines(reply.body);
  std::string name;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("event: ")) name = line.substr(7);
    if (!line.starts_with("data: {")) continue;
    events.push_back(nlohmann::json::parse(line.substr(6)));
    EXPECT_EQ(events.back().value("type", ""), std::exchange(name, ""));
  }
  return events;
}

std::vector<TokenId> BytesOf(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

StatusOr<RequestId> FakeEngine::Submit(Request request, Listener listener) {
  const MutexLock lock(mutex_);
  if (state_ != ClusterState::kReady) return Error(StatusCode::kUnavailable, "the cluster is starting");
  if (entries_.size() >= capacity_) return Error(StatusCode::kResourceExhausted, "the queue is full");
  if (!script_.empty()) Play(request, listener);
  entries_.push_back({std::move(request), std::move(listener)});
  changed_.notify_all();
  return entries_.size() - 1;
}

void FakeEngine::Cancel(RequestId id) {
  const MutexLock lock(mutex_);
  entries_.at(id).cancelled = true;
  changed_.notify_all();
}

ClusterStatus FakeEngine::Describe() const {
  return {
      .state = state_, .loaded = 0.5, .model = "fake", .vocabulary = kFakeVocabulary, .plan = {.context = context_}};
}

void FakeEngine::Script(std::vector<TokenId> tokens, int tokens_per_step) {
  const MutexLock lock(mutex_);
  tokens_per_step_ = tokens_per_step;
  script_ = std::move(tokens);
}

FakeEngine::Entry& FakeEngine::Find(RequestId id, MutexLock& lock) {
  changed_.wait_for(lock, kTimeout, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return id < entries_.size(); });
  return entries_.at(id);
}

Request FakeEngine::Await(RequestId id) {
  MutexLock lock(mutex_);
  return Find(id, lock).request;
}

void FakeEngine::Emit(RequestId id, Update update) {
  MutexLock lock(mutex_);
  const Listener listener = Find(id, lock).listener;
  lock.unlock();
  listener(std::move(update));
}

bool FakeEngine::AwaitCancel(RequestId id) {
  MutexLock lock(mutex_);
  return changed_.wait_for(lock, kTimeout, [&entry = Find(id, lock)] { return entry.cancelled; });
}

bool FakeEngine::IsCancelled(RequestId id) {
  MutexLock lock(mutex_);
  return Find(id, lock).cancelled;
}

size_t FakeEngine::submitted() {
  const MutexLock lock(mutex_);
  return entries_.size();
}

FakeCluster::FakeCluster() {
  text_.tokenizer = std::make_unique<FakeTokenizer>(tokenizing_, decoded_kilobytes_);
  text_.chat = std::make_unique<FakeChat>(*text_.tokenizer, rendered_);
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

Reply FakeCluster::Ask(std::string_view path, std::string_view base, std::string_view fields, int status) {
  Json body = Json::parse(base);
  body.update(Json::parse(fmt::format("{{{}}}", fields)));
  Reply reply = Ask(Post(path, body.dump()));
  EXPECT_EQ(reply.status, status) << fields << "\n" << reply.body;
  return reply;
}

nlohmann::json FakeCluster::Rendered() {
  const MutexLock lock(rendered_.mutex);
  return Describe(rendered_.conversation);
}

void FakeCluster::FailRendering(std::function<Status(const Conversation&)> check) {
  const MutexLock lock(rendered_.mutex);
  rendered_.check = std::move(check);
}

}  // namespace caravan::test
