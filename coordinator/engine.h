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

namespace caravan {

using RequestId = uint64_t;

struct Request {
  std::vector<TokenId> prompt;
  int max_new_tokens = 0;  // generation also ends where the context does
  SamplingParams sampling;
  std::vector<TokenId> stop_tokens;
  bool score_prompt = false;                     // report the logprob of every prompt token after the first
  std::shared_ptr<const Constraint> constraint;  // on the output, from its first token; null for none
  std::vector<int> turn_ends;  // positions in the prompt, ascending, up to which later prompts are likely to agree
  bool use_cache = true;       // takes from the prompt cache and adds to it, if the cluster has one
  bool speculate = true;       // if the cluster does
};

enum class FinishReason { kStop, kLength };

// The news about one request. The last update has `finish` set or a failed `status`.
struct Update {
  std::vector<ScoredToken> prompt_scores;  // in order, over as many updates as the prompt has chunks
  std::vector<ScoredToken> tokens;         // new ones, a stop token included
  std::optional<int> cached_tokens;        // of the prompt, which were not computed again; in the first update alone
  std::optional<int> prompt_done;  // its tokens that are cached or computed so far, after each chunk but the last
  std::optional<FinishReason> finish;
  Status status;
};

// Thread-safe.
class Engine {
 public:
  // Called on the engine's thread, so it must not block.
  using Listener = std::function<void(Update)>;

  virtual ~Engine() = default;

  // Fails at once with kInvalidArgument for a request that can never run, kResourceExhausted when the queue is full,
  // and kUnavailable when the cluster is not serving.
  virtual StatusOr<RequestId> Submit(Request request, Listener listener) = 0;

  // Ends a request, if it has not ended. Its listener may still get the updates that were on their way.
  virtual void Cancel(RequestId id) = 0;

  virtual ClusterStatus Describe() const = 0;
};

}  // namespace caravan
