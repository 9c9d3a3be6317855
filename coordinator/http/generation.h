// The generation request that every API produces, and the function that runs it on the engine.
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

namespace caravan::http {

// Each prompt yields `samples` choices, numbered prompt by prompt. Each choice is one sequence in the engine.
struct GenerationRequest {
  std::vector<text::ChatPrompt> prompts;
  bool chat = false;  // whether the output is a reply in the chat format, or raw text
  int samples = 1;    // sample i has the seed `sampling.seed + i`
  int max_new_tokens = std::numeric_limits<int>::max();
  SamplingParams sampling;
  std::vector<TokenId> stop_tokens;
  std::vector<std::string> stop_strings;
  bool score_prompt = false;
  bool prefill_only = false;  // only fill the prompt cache; the one token sampled is discarded
  bool use_cache = true;
  bool speculate = true;
  bool stream = false;
};

enum class EndReason {
  kStopToken,
  kStopString,
  kToolCalls,    // a stop token after tool calls
  kTokenLimit,   // the request's max_new_tokens
  kContextLimit  // the cluster's context length
};

inline bool IsCutShort(EndReason end_reason) {
  return end_reason == EndReason::kTokenLimit || end_reason == EndReason::kContextLimit;
}

// The output of one choice: all of it, or in a stream what is new since the last event.
struct ChoiceOutput {
  int choice = 0;
  std::vector<ScoredToken> prompt_scores;  // of every prompt token after the first; they come all at once
  std::vector<ScoredToken> tokens;
  std::vector<size_t> content_bytes;  // how much of the content each of those tokens completed
  text::TextDelta text;
  std::optional<EndReason> end_reason;
  std::string stop_string;  // for kStopString
};

// How far a choice's prefill has come, in tokens.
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

// Writes the reply to one request in an API's wire format. Its methods are never called concurrently.
class WireFormat {
 public:
  virtual ~WireFormat() = default;

  virtual HttpResponse FullResponse(const std::vector<ChoiceOutput>& choices, const Usage& usage) = 0;
  virtual HttpResponse ErrorResponse(const Status& status) = 0;

  // Each of these returns any number of server-sent events, for one stage of a stream.
  virtual std::string FirstEvents(const Usage& usage) = 0;
  virtual std::string KeepAliveEvents() = 0;
  virtual std::string ProgressEvents(const PromptProgress& /*progress*/) { return ""; }
  virtual std::string Events(const ChoiceOutput& output) = 0;
  virtual std::string LastEvents(const Usage& usage) = 0;
  virtual std::string ErrorEvents(const Status& status) = 0;
};

// A request that an API has parsed and tokenized, with the format for its reply.
struct ParsedRequest {
  GenerationRequest request;
  std::unique_ptr<WireFormat> format;
};

// Runs the request and answers through `exchange`, without waiting for either. If one choice fails or the client
// leaves, all are cancelled. `engine` and `text` must last until the exchange's server stops.
void Generate(coordinator::Engine& engine, const text::TextModel& text, ParsedRequest parsed,
              std::unique_ptr<monitor::RequestRecord> record, const std::shared_ptr<HttpExchange>& exchange,
              std::chrono::milliseconds keep_alive);

}  // namespace caravan::http
