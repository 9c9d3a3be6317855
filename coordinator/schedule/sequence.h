// The tokens of one request, and how far the stages have come with them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/text.h"
#include "proto/step.h"

namespace caravan {

// After its known tokens come its guesses: drafts that are in steps, and that no result has yet checked.
class Sequence {
 public:
  using Point = std::shared_ptr<const Constraint>;

  // `request` has passed CheckRequest. `seen` is a PreparedRequest's.
  Sequence(RequestId id, Request request, std::vector<SeenToken> seen, int context);

  RequestId id() const { return id_; }
  std::span<const TokenId> tokens() const { return tokens_; }
  std::span<const TokenId> guesses() const { return guesses_; }
  std::span<const int> turn_ends() const { return turn_ends_; }
  int prompt_size() const { return prompt_size_; }

  bool has_output() const { return std::ssize(tokens_) > prompt_size_; }

  // Whether the request asks for nothing that needs a step.
  bool trivial() const { return !generates() && (!score_prompt_ || prompt_size_ == 1); }

  // The tokens that are known so far and that the stages have to compute.
  int length() const { return static_cast<int>(tokens_.size()) - (generates() ? 0 : 1); }

  // The most that length() can come to. The last token of all is never computed.
  int final_length() const { return limit_ - 1; }

  // The tokens, guesses too, that are in the cache or in a step that will put them there.
  int scheduled() const { return scheduled_; }

  // The known tokens after those.
  int ready() const { return std::max(length() - scheduled_, 0); }

  // Rises whenever the results that are on their way cease to count.
  uint64_t attempt() const { return attempt_; }

  // The first `count` tokens, which are known and scheduled.
  Text Computed(int count) const { return {tokens().first(count), std::span(origins_).first(count)}; }

  // What it could take from a cache: all before the first token whose logits it needs. Once it has output, nothing but
  // the origins that gave that output will do.
  Text Wanted() const;

  // These next tokens of Wanted() have come from a cache.
  void Skip(std::span<const TokenOrigin> origins);

  // How many of the ready tokens the next segment may have, up to `most`. A segment is of one form.
  int Reach(int most) const;

  // How many of `drafts` may follow the guesses. None is a stop token or the last token, or breaks the constraint.
  int Admissible(std::span<const TokenId> drafts) const;

  // Takes `count` ready tokens and then admissible `drafts` for a step, leaving the slot and pages to be filled in.
  // Appends the points whose masks the segment needs.
  Segment Cut(int count, std::span<const TokenId> drafts, std::vector<Point>& masks);

  // The most that Segment::loop can be in its next segment.
  int MostLoop() const;
  const std::vector<TokenId>& stop_tokens() const { return stop_tokens_; }

  // A request to continue the known tokens and `ahead` as this one would; none if it would not come that way, or if it
  // keeps out of caches, without which all its tokens would be read again each time.
  std::optional<Request> Continuation(std::span<const TokenId> ahead, int max_new_tokens) const;

  struct Outcome {
    Update update;
    int computed = 0;          // tokens of the prompt, for the first time
    int accepted = 0;          // guesses
    std::optional<int> wrong;  // the position of a guess that was wrong, to which or before which it must go back

    bool is_news() const {
      return update.prompt_done || !update.tokens.empty() || update.finish || !update.status.ok() ||
             !update.prompt_scores.empty();
    }
  };

  // Takes in the result of the segment from `position` to `end`, or the next draws of its loop. Results come in the
  // order of their segments.
  Outcome Absorb(int position, int end, SegmentResult result);

  // Drops the guesses and the results on their way. The tokens from `position` on are to be computed again.
  void GoBack(int position);

 private:
  bool generates() const { return limit_ > prompt_size_; }
  bool Stops(TokenId token) const;
  Phase PhaseAt(int position) const;
  void AddDraws(Segment& segment, std::vector<Point>& masks) const;
  void AbsorbScores(int position, std::vector<ScoredToken> scored, Update& update);
  void AbsorbToken(ScoredToken sampled, Outcome& outcome);

  RequestId id_;
  std::vector<TokenId> tokens_;
  int prompt_size_;
  int limit_;  // of prompt and output together
  SamplingParams sampling_;
  std::vector<TokenId> stop_tokens_;
  bool score_prompt_;
  bool use_cache_;
  std::vector<int> turn_ends_;
  std::vector<SeenToken> seen_;  // the known tokens that its penalties apply to, in ascending order

  std::vector<TokenId> guesses_;
  std::deque<Point> points_;          // after the known tokens, then after each guess; none without a constraint
  std::vector<TokenOrigin> origins_;  // of every position that has been scheduled
  int scheduled_ = 0;
  uint64_t attempt_ = 0;
  int scored_ = 0;  // prompt scores that have been reported
  int cached_;      // tokens before the first that has been in a segment
  int prompt_done_ = 0;
  bool reported_ = false;
};

}  // namespace caravan
