// The one request that every API translates into, and how it runs.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/http/server/http_exchange.h"
#include "coordinator/monitor/monitor.h"
#include "coordinator/text/text_model.h"

namespace caravan {

// It has a choice for each of `samples` of each prompt in turn, and each choice is a sequence of the engine's.
struct GenerationRequest {
  std::vector<ChatPrompt> prompts;
  bool chat = false;  // whether the output is a reply in the chat format, or raw text
  int samples = 1;    // sample i has the seed `sampling.seed + i`
  int max_new_tokens = std::numeric_limits<int>::max();
  SamplingParams sampling;
  std::vector<TokenId> stop_tokens;
  std::vector<std::string> stop_strings;
  bool score_prompt = false;
  bool only_warm_cache = false;  // the prompt is run, and its one new token is dropped
  bool use_cache = true;
  bool speculate = true;
  bool stream = false;
};

enum class Ending {
  kStopToken,
  kStopString,
  kToolCalls,    // a stop token after calls
  kTokenLimit,   // the request's
  kContextLimit  // the cluster's
};

inline bool IsCutShort(Ending ending) { return ending == Ending::kTokenLimit || ending == Ending::kContextLimit; }

// Some or all of one choice.
struct Output {
  int choice = 0;
  std::vector<ScoredToken> prompt_scores;  // of every prompt token after the first; they come all at once
  std::vector<ScoredToken> tokens;
  std::vector<size_t> content_bytes;  // how much of the content each of those tokens completed
  TextDelta text;
  std::optional<Ending> ending;
  std::string stop_string;  // for kStopString
};

// How far a choice's prompt has been read, in tokens.
struct PromptProgress {
  int choice = 0;
  int total = 0;
  int cached = 0;
  int done = 0;  // the cached ones included
};

struct Usage {
  int64_t prompt_tokens = 0;  // each prompt counts once, however many samples it has
  int64_t cached_tokens = 0;  // among the prompt tokens
  int64_t output_tokens = 0;
  int64_t reasoning_tokens = 0;  // among the output tokens
};

// How an API spells the reply to one request. Calls never overlap.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  virtual HttpResponse Whole(const std::vector<Output>& choices, const Usage& usage) = 0;
  virtual HttpResponse Failure(const Status& status) = 0;

  // The parts of a stream, each any number of server-sent events.
  virtual std::string FirstEvents(const Usage& usage) = 0;
  virtual std::string KeepAliveEvents() = 0;
  virtual std::string ProgressEvents(const PromptProgress& /*progress*/) { return ""; }
  virtual std::string Events(const Output& output) = 0;
  virtual std::string LastEvents(const Usage& usage) = 0;
  virtual std::string FailureEvents(const Status& status) = 0;
};

// What an API makes of a request's body.
struct Translation {
  GenerationRequest request;
  std::unique_ptr<ReplyFormat> format;
};

// Runs the request and answers through `exchange`, without waiting for either. If one choice fails or the client
// leaves, all are cancelled. `engine` and `text` must last until the exchange's server stops.
void Generate(Engine& engine, const TextModel& text, Translation translation, std::unique_ptr<RequestRecord> record,
              const std::shared_ptr<HttpExchange>& exchange, std::chrono::milliseconds keep_alive);

}  // namespace caravan
