// The tokens of one request, and how many of them have been scheduled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/prefix_identity.h"
#include "proto/step.h"

namespace caravan::schedule {

// A point in a constrained output, which says what may come next.
using ConstraintState = std::shared_ptr<const coordinator::Constraint>;

// What one sequence contributes to a step.
struct SegmentPlan {
  coordinator::RequestId request = 0;
  int num_tokens = 0;           // of its pending tokens
  std::vector<TokenId> drafts;  // to verify after them
  int loop = 0;                 // see Segment::loop
};

// A sequence's known tokens are its prompt and its output so far. They may be followed by drafts that are in flight and
// not yet verified. Only the Scheduler changes a sequence; its other parts are given a const reference.
class Sequence {
 public:
  // What a result did to the sequence.
  struct Progress {
    coordinator::Update update;
    int num_prefilled = 0;           // prompt tokens that were computed for the first time
    int num_accepted = 0;            // drafts
    std::optional<int> rejected_at;  // the position of a rejected draft; the sequence must rewind at least that far

    bool has_update() const {
      return update.prompt_done || !update.tokens.empty() || update.finish || !update.status.ok() ||
             !update.prompt_scores.empty();
    }
  };

  // `request` must have passed CheckRequest. `seen` comes from its PreparedRequest.
  Sequence(coordinator::RequestId id, coordinator::Request request, std::vector<SeenToken> seen, CacheScope cache_scope,
           int context);

  coordinator::RequestId id() const { return id_; }
  CacheScope cache_scope() const { return cache_scope_; }
  std::span<const TokenId> tokens() const { return tokens_; }
  std::span<const TokenId> drafts() const { return drafts_; }
  std::span<const int> turn_ends() const { return turn_ends_; }
  int prompt_size() const { return prompt_size_; }

  // Whether the request neither generates nor scores a token, and so needs no step.
  bool needs_no_step() const { return !generates() && (!score_prompt_ || prompt_size_ == 1); }

  // How many known tokens the stages must compute. A request's very last token is never computed.
  int length() const { return static_cast<int>(tokens_.size()) - (generates() ? 0 : 1); }
  int max_length() const { return max_tokens_ - 1; }

  // How many tokens, drafts included, are in the KV cache or in a step that will put them there.
  int num_scheduled() const { return num_scheduled_; }

  // How many known tokens have yet to be scheduled.
  int num_pending() const { return std::max(length() - num_scheduled_, 0); }

  // Increases with every rewind. Results for the segments of an earlier attempt must be ignored.
  uint64_t attempt() const { return attempt_; }

  // The id of the last step that it had a segment in.
  uint64_t last_step() const { return last_step_; }

  // Returns the first `count` tokens, which must be known and scheduled, with their origins.
  TokenSpan Prefix(int count) const { return {cache_scope_, tokens().first(count), std::span(origins_).first(count)}; }
  TokenSpan PromptSpan() const { return {cache_scope_, tokens().first(prompt_size_), {}}; }

  // Returns the tokens that could come from a cache: all those before the first whose logits are needed. Once there is
  // output, they must have the origins that produced it, so that a replay continues with the same bits.
  TokenSpan ReusablePrefix() const;

  // Returns how many pending tokens the next segment can take, up to `max_tokens`. A segment has a single phase.
  int NextSegmentSize(int max_tokens) const;

  // Returns how many of `drafts` may follow those in flight. They end before a stop token, before the last token that
  // the request allows, and before a token that breaks the constraint.
  int CountValidDrafts(std::span<const TokenId> drafts) const;

  // Returns the largest Segment::loop that the next segment may have.
  int MaxLoopTokens() const;

  // Returns a request for a draft model to continue the known tokens and `ahead` as this sequence would. There is none
  // if the sequence could not go on after `ahead`. There is also none if it bypasses the prefix cache, since the draft
  // model would then prefill all its tokens again for each request.
  std::optional<coordinator::Request> DraftModelRequest(std::span<const TokenId> ahead, int max_new_tokens) const;

  // Counts the next tokens of ReusablePrefix() as scheduled, because a cache had them with these origins.
  void SkipCached(std::span<const TokenOrigin> origins);

  // Schedules the plan's tokens and valid drafts in step `step_id`, and returns their segment without its slot and
  // pages. Appends to `masks` the constraint state of each sample that needs a mask.
  proto::Segment ScheduleSegment(const SegmentPlan& plan, uint64_t step_id, std::vector<ConstraintState>& masks);

  // Applies the result of the segment from `begin` to `end`, or the next tokens of its loop. Results must come in the
  // order of their segments.
  Progress ApplyResult(int begin, int end, proto::SegmentResult result);

  // Starts a new attempt: drops the drafts, and makes the tokens from `position` on pending again.
  void Rewind(int position);

 private:
  bool generates() const { return max_tokens_ > prompt_size_; }
  bool has_output() const { return std::ssize(tokens_) > prompt_size_; }
  bool is_constrained() const { return !constraint_states_.empty(); }
  bool IsStopToken(TokenId token) const;
  Phase PhaseAt(int position) const;
  void AddSamplingInputs(proto::Segment& segment, std::vector<ConstraintState>& masks) const;
  void ApplyScores(int position, std::vector<ScoredToken> scored, coordinator::Update& update);
  void AppendToken(ScoredToken sampled, Progress& progress);

  coordinator::RequestId id_;
  CacheScope cache_scope_;
  std::vector<TokenId> tokens_;
  int prompt_size_;
  int max_tokens_;  // prompt and output together
  int num_scheduled_ = 0;
  uint64_t attempt_ = 0;
  uint64_t last_step_ = 0;
  std::vector<TokenId> drafts_;
  std::vector<TokenOrigin> origins_;  // for every position that has been scheduled

  SamplingParams sampling_;
  std::vector<TokenId> stop_tokens_;
  bool score_prompt_;
  bool use_cache_;
  std::vector<int> turn_ends_;
  std::vector<SeenToken> seen_;                    // the known tokens that penalties apply to, in ascending order
  std::deque<ConstraintState> constraint_states_;  // after the known tokens, then after each draft; or empty

  // What the client has been or will be told.
  int num_scored_ = 0;     // prompt scores that have been reported
  int num_prefilled_ = 0;  // prompt tokens that are cached or computed
  int num_cached_tokens_;  // prompt tokens before the first one that was ever in a segment
  bool has_reported_ = false;
};

// Request ids increase, so this is ordered from oldest to youngest.
using Sequences = std::map<coordinator::RequestId, Sequence>;

}  // namespace caravan::schedule
