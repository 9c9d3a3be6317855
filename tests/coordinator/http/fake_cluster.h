// The real API server, over an engine and a tokenizer that tests control.
#pragma once

#include <gtest/gtest.h>
#include <nlohmann/json_fwd.hpp>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "coordinator/http/api_server.h"
#include "coordinator/text/chat/conversation.h"
#include "tests/coordinator/http/socket_client.h"

namespace caravan::test {

// Token i is byte i for the first 256. A chat's prompt is its last message, which opens the reasoning if it is "think".
// A call is kCall, its name, kArguments and its arguments.
enum FakeToken : TokenId {
  kBos = 256,
  kEos,
  kEndThink,
  kAe,
  kNd,
  kQuestionNewline,
  kKilobyte,
  kCall,
  kArguments,
  kFakeVocabulary
};
inline constexpr int kFakeContext = 100;

std::vector<TokenId> BytesOf(std::string_view text);

// A token for each byte, except for `|` (kEndThink), `<` (kCall), `>` (kArguments) and `$` (kEos).
std::vector<TokenId> ReplyTokens(std::string_view reply);

// The data of each event of a stream, less a final [DONE]. An event's name, if it has one, must be its type.
std::vector<nlohmann::json> EventsOf(const Reply& reply);

// With a script, it answers each request with those tokens, within the request's limit and stop tokens. Without one,
// requests wait for the test to Emit. Token t has the logprob -t/4, and its top logprobs are of the tokens from 'A' on.
class FakeEngine final : public coordinator::Engine {
 public:
  StatusOr<coordinator::RequestId> Submit(coordinator::Request request, Listener listener) override;
  void Cancel(coordinator::RequestId id) override;
  coordinator::ClusterStatus Describe() const override;

  void Script(std::vector<TokenId> tokens, int tokens_per_step = 1);
  void SetContext(int tokens) { context_ = tokens; }
  void SetCachedTokens(int tokens) { cached_tokens_ = tokens; }
  void SetState(coordinator::ClusterState state) { state_ = state; }
  void SetCapacity(size_t requests) { capacity_ = requests; }

  // Ids count from 0. Each of these waits until that request has come.
  coordinator::Request Await(coordinator::RequestId id);
  void Emit(coordinator::RequestId id, coordinator::Update update);
  bool AwaitCancel(coordinator::RequestId id);
  bool IsCancelled(coordinator::RequestId id);

  size_t submitted();

 private:
  struct Entry {
    coordinator::Request request;
    Listener listener;
    bool cancelled = false;
  };

  // Waits for the request to come. Entries never move.
  Entry& Find(coordinator::RequestId id, MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Play(const coordinator::Request& request, const Listener& listener) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::vector<TokenId> script_ ABSL_GUARDED_BY(mutex_);
  int tokens_per_step_ ABSL_GUARDED_BY(mutex_) = 1;
  std::atomic<int> context_ = kFakeContext;
  std::atomic<int> cached_tokens_ = 0;
  std::atomic<coordinator::ClusterState> state_ = coordinator::ClusterState::kReady;
  std::atomic<size_t> capacity_ = SIZE_MAX;
};

// What the chat format was last given, and how it is to fail.
struct RenderLog {
  Mutex mutex;
  text::Conversation conversation ABSL_GUARDED_BY(mutex);
  std::function<Status(const text::Conversation&)> check ABSL_GUARDED_BY(mutex);
};

class FakeCluster : public testing::Test {
 protected:
  FakeCluster();

  // Starts the server with `options_` on first use.
  int port();

  // Sends a request on a new connection, and reads its response.
  Reply Ask(std::string_view request);

  // `fields` replace those of `base`. The reply must have `status`.
  Reply Ask(std::string_view path, std::string_view base, std::string_view fields, int status = 200);

  // The latest request's conversation, in the shape of a chat completion whose text parts are plain strings.
  nlohmann::json Rendered();
  void FailRendering(std::function<Status(const text::Conversation&)> check);

  FakeEngine engine_;
  RenderLog rendered_;
  Mutex tokenizing_;                        // hold it to make the encoding of text wait
  std::atomic<int> decoded_kilobytes_ = 0;  // how often kKilobyte was decoded
  text::TextModel text_;
  http::ApiOptions options_;
  std::unique_ptr<http::ApiServer> server_;
};

}  // namespace caravan::test
