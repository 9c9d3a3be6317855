// A step is a batch of tokens from any sequences, which makes one forward pass through the stages. It is
// self-contained, so a worker keeps nothing about a sequence but its KV cache and recurrent state.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/inference/sampling.h"
#include "base/inference/token_mask.h"
#include "base/inference/types.h"
#include "base/status.h"

namespace caravan::proto {

using Epoch = uint64_t;

// Consecutive tokens of one sequence, either all prefill or all decode. A step has at most one segment of a sequence.
struct Segment {
  uint64_t sequence = 0;
  int slot = 0;      // the slot of the sequence's recurrent state, which is reset at position 0
  int position = 0;  // the position of the first token
  Phase phase = Phase::kPrefill;
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;  // the page table, from position 0 through the last token

  // Only the last stage reads the remaining fields.
  std::vector<TokenId> targets;  // asks for the logprob of targets[i] after tokens[i]; no longer than `tokens`
  bool sample = false;           // asks to sample the token after the last one
  SamplingParams sampling;
  // The token counts for the penalties of `sampling`, if it has any. They apply to the first draw, and each later draw
  // also counts the drafts before it as output.
  std::vector<SeenToken> seen;
  // For speculative decoding, with `sample`: the last `drafts` tokens are draft tokens. A token is also drawn at the
  // position of each, to verify it.
  int drafts = 0;
  // The ascending indices of the draws that are constrained. Each uses the next mask of the step's StepMasks.
  std::vector<int> masked;

  // Multi-step decoding: the stage may draw up to `loop` more tokens without the coordinator, feeding each back in as
  // if it were a segment of its own. The loop ends after one of `end_tokens`, a failed draw or a LoopStop, or earlier
  // at the stage's discretion. The last token that it reports has not been computed.
  //
  // Only the single segment of a step on a single worker may loop. It must be one decode token, without targets,
  // drafts, masks or `report_logits`, and `pages` must have room for `loop` more tokens.
  int loop = 0;
  std::vector<TokenId> end_tokens;

  // Returns how many tokens are sampled, not counting a loop's.
  // Sample i is the token after tokens[tokens.size() - NumSamples() + i].
  int NumSamples() const { return sample ? drafts + 1 : 0; }
};

// Identifies a prompt cache entry on disk. It is a SHA-256 of all the tokens up to the entry's end.
using CacheKey = std::array<uint8_t, 32>;

// An operation on a KV cache page or a recurrent state slot. Every worker applies it to its own layers.
struct CacheOrder {
  enum class Action {
    kCopy,   // copies `source` to `id`
    kSave,   // saves `id` to disk, unless `key` is already there or the disk cannot keep up
    kFind,   // misses unless `key` is on disk
    kLoad,   // loads `id` from disk; misses unless `key` is there and intact
    kStore,  // like kSave, but the step waits for the disk
  };
  enum class Part { kPage, kSlot };

  Action action = Action::kCopy;
  Part part = Part::kPage;
  int id = 0;
  int source = 0;
  CacheKey key{};
  uint64_t stamp = 0;  // a hash of how the tokens were computed, which affects rounding; 0 matches any

  bool saves() const { return action == Action::kSave || action == Action::kStore; }
  bool writes() const { return action == Action::kCopy || action == Action::kLoad; }
  bool operator==(const CacheOrder&) const = default;
};

struct Step {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<Segment> segments;   // empty if the step only carries cache orders
  std::vector<CacheOrder> orders;  // executed in sequence, before the segments
  // If not 0, only this many more stages compute the segments. During recovery, the later stages still have these
  // tokens in their KV cache.
  int depth = 0;

  // Returns whether a stage has nothing to do but forward the step.
  bool empty() const { return segments.empty() && orders.empty(); }

  // Updates the step for the next stage. Returns whether that stage needs this stage's activations.
  bool PassOn() {
    if (depth > 0 && --depth == 0) segments.clear();
    return !segments.empty();
  }

  int TokenCount() const {
    size_t count = 0;
    for (const Segment& segment : segments) count += segment.tokens.size();
    return static_cast<int>(count);
  }

  int MaskCount() const {
    size_t count = 0;
    for (const Segment& segment : segments) count += segment.masked.size();
    return static_cast<int>(count);
  }
};

// The token masks of a step's constrained draws. They go straight to the last stage, and may arrive before or after the
// step. They are sent only for a step that has such draws.
struct StepMasks {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<std::shared_ptr<const TokenMask>> masks;  // in the order of the step's segments, and of their draws
};

// Tokens that a step's decode loop has drawn so far. Each is reported once, so the step's result has only the rest.
struct LoopTokens {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<ScoredToken> sampled;
};

// Asks the stage to end a step's decode loop. It may arrive before the step has begun, or after it has ended.
struct LoopStop {
  Epoch epoch = 0;
  uint64_t id = 0;
};

struct SegmentResult {
  Status status;                     // a failure of this sequence alone, such as non-finite logits
  std::vector<ScoredToken> scored;   // one for each target
  std::vector<ScoredToken> sampled;  // one per draw, even after a rejected draft; on failure, the earlier ones
};

struct StepResult {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<SegmentResult> segments;  // in the step's order
  std::vector<int> missed;              // indices of the cache orders that missed on any worker; unsorted, may repeat
  Status status;                        // set if a stage could not run the step; the other fields are then invalid
};

}  // namespace caravan::proto
