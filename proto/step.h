// A step: a batch of tokens from any sequences, making one pass through the stages. It is self-contained, so a worker
// keeps nothing about a sequence but its cache.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/inference/sampling.h"
#include "base/inference/token_mask.h"
#include "base/inference/types.h"
#include "base/status.h"

namespace caravan {

using Epoch = uint64_t;

// Consecutive tokens of one sequence, all of one form. A step holds at most one segment of a sequence.
struct Segment {
  uint64_t sequence = 0;
  int slot = 0;      // holds the sequence's recurrent state, which starts afresh at position 0
  int position = 0;  // of the first token
  Phase phase = Phase::kPrefill;
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;  // from position 0 through the last token

  // The rest is for the last stage.
  std::vector<TokenId> targets;  // scores targets[i] as the successor of tokens[i]; no longer than `tokens`
  bool sample = false;           // draws the successor of the last token
  SamplingParams sampling;
  // Filled when `sampling` has penalties. It is for the first draw: each later one sees one more draft, as output.
  std::vector<SeenToken> seen;
  int drafts = 0;           // with `sample`, the last tokens that are guesses: a draw is also made in the place of each
  std::vector<int> masked;  // the draws, counted from 0 and ascending, that take the step's next mask

  // A loop: the stage may go on for up to this many more draws, each time computing the token that it has just drawn as
  // a segment of its own would. It ends after one of `end_tokens`, a failed draw or a LoopStop, or sooner if it likes,
  // and never computes the last token that it reports. Only the lone segment of a step on a lone worker has a loop: one
  // token in the step form, without targets, drafts, masks or `report_logits`. Its `pages` hold `loop` more tokens.
  int loop = 0;
  std::vector<TokenId> end_tokens;

  // Draw i is the successor of tokens[tokens.size() - Draws() + i]. Those of a loop are not counted.
  int Draws() const { return sample ? drafts + 1 : 0; }
};

// Names an entry on disk: a SHA-256 of all the tokens up to its end.
using CacheKey = std::array<uint8_t, 32>;

// Something that every worker does to its own part of a page or slot.
struct CacheOrder {
  enum class Action {
    kCopy,   // from `source` to `id`
    kSave,   // `id` to disk, unless `key` is there or the disk is behind
    kFind,   // misses unless `key` is on disk
    kLoad,   // from disk to `id`; misses unless `key` is there and sound
    kStore,  // saves, but the step waits for the disk
  };
  enum class Part { kPage, kSlot };

  Action action = Action::kCopy;
  Part part = Part::kPage;
  int id = 0;
  int source = 0;
  CacheKey key{};
  uint64_t stamp = 0;  // of the way in which the tokens were computed; 0 finds and loads an entry with any

  bool saves() const { return action == Action::kSave || action == Action::kStore; }
  bool writes() const { return action == Action::kCopy || action == Action::kLoad; }
  bool operator==(const CacheOrder&) const = default;
};

struct Step {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<Segment> segments;   // none, in a step that only carries orders
  std::vector<CacheOrder> orders;  // carried out in turn, before the segments
  int depth = 0;  // if not 0, only this many more stages compute the segments: the later ones still have their cache

  // Whether a stage has nothing to do but pass it on.
  bool empty() const { return segments.empty() && orders.empty(); }

  // Makes it the step for the next stage. Returns whether that one needs this one's activations.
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

// Goes straight to the last stage, which may get it before or after its step. Only a step that has masks gets one.
struct StepMasks {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<std::shared_ptr<const TokenMask>> masks;  // in the order of the step's segments, and of their draws
};

// The next draws of a step's loop. Each is reported once, so the step's result has those that remain, if any.
struct LoopTokens {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<ScoredToken> sampled;
};

// Asks the stage to end a step's loop. It may come before the step has begun, or after it has ended.
struct LoopStop {
  Epoch epoch = 0;
  uint64_t id = 0;
};

struct SegmentResult {
  Status status;                     // a failure of this sequence alone, such as non-finite logits
  std::vector<ScoredToken> scored;   // one for each target
  std::vector<ScoredToken> sampled;  // one for each draw, right or wrong; with a failure, those before it
};

struct StepResult {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<SegmentResult> segments;  // in the step's order
  std::vector<int> missed;              // the orders that missed on any worker, by index, in any order and with repeats
  Status status;                        // a stage could not run the step; the rest of the result then means nothing
};

}  // namespace caravan
