// What the APIs see of a cluster: token ids in, token ids out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/inference/sampling.h"
#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/constraint.h"

namespace caravan::coordinator {

using RequestId = uint64_t;

struct Request {
  std::vector<TokenId> prompt;
  int max_new_tokens = 0;  // generation also ends where the context does
  SamplingParams sampling;
  std::vector<TokenId> stop_tokens;
  bool score_prompt = false;                     // report the logprob of every prompt token after the first
  std::shared_ptr<const Constraint> constraint;  // applies from the first output token; null for none
  std::vector<int> turn_ends;  // ascending lengths of the prefixes that later prompts are likely to share
  bool use_cache = true;       // reads and writes the prompt cache, if the cluster has one
  bool speculate = true;       // uses speculative decoding, if the cluster has it on
};

enum class FinishReason { kStop, kLength };

// The progress of one request since its previous update. The last update has `finish` set or a failed `status`.
struct Update {
  std::vector<ScoredToken> prompt_scores;  // in order, with one update for each prefill chunk
  std::vector<ScoredToken> tokens;         // newly generated, including any stop token
  std::optional<int> cached_tokens;        // prompt tokens that hit the cache; only in the first update
  std::optional<int> prompt_done;          // prompt tokens cached or prefilled so far; after each chunk but the last
  std::optional<FinishReason> finish;
  Status status;
};

// Thread-safe.
class Engine {
 public:
  // A listener is called on the engine's thread, so it must not block.
  using Listener = std::function<void(Update)>;

  virtual ~Engine() = default;

  // Fails at once with kInvalidArgument for a request that can never run, kResourceExhausted when the queue is full,
  // and kUnavailable when the cluster is not serving.
  virtual StatusOr<RequestId> Submit(Request request, Listener listener) = 0;

  // Ends a request, if it has not ended. Its listener may still get updates that were already in flight.
  virtual void Cancel(RequestId id) = 0;

  virtual ClusterStatus Describe() const = 0;
};

}  // namespace caravan::coordinator
