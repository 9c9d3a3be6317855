// A step: a batch of tokens from any sequences, making one pass through the stages. It is self-contained, so a worker
// keeps nothing about a sequence but its cache.
#pragma once

#include <cstdint>
#include <vector>

#include "base/sampling.h"
#include "base/status.h"
#include "base/vocabulary.h"

namespace caravan {

using Epoch = uint64_t;

// Consecutive tokens of one sequence, all of one form. A step holds at most one segment of a sequence.
struct Segment {
  uint64_t sequence = 0;
  int slot = 0;      // holds the sequence's recurrent state, which starts afresh at position 0
  int position = 0;  // of the first token
  Form form = Form::kBulk;
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;  // from position 0 through the last token

  // The rest is for the last stage.
  std::vector<TokenId> targets;  // scores targets[i] as the successor of tokens[i]; no longer than `tokens`
  bool sample = false;           // draws the successor of the last token
  SamplingParams sampling;
  std::vector<SeenToken> seen;  // filled when `sampling` has penalties
};

struct Step {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<Segment> segments;

  int TokenCount() const {
    size_t count = 0;
    for (const Segment& segment : segments) count += segment.tokens.size();
    return static_cast<int>(count);
  }
};

struct SegmentResult {
  Status status;                     // a failure of this sequence alone, such as non-finite logits
  std::vector<ScoredToken> scored;   // one for each target
  std::vector<ScoredToken> sampled;  // the new tokens, if the segment asked for any
};

struct StepResult {
  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<SegmentResult> segments;  // in the step's order
};

}  // namespace caravan
