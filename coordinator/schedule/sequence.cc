#include "coordinator/schedule/sequence.h"

#include <iterator>
#include <utility>

#include "base/inference/seen_tokens.h"

namespace caravan::schedule {

Sequence::Sequence(coordinator::RequestId id, coordinator::Request request, std::vector<SeenToken> seen,
                   CacheScope cache_scope, int context)
    : id_(id),
      cache_scope_(cache_scope),
      tokens_(std::move(request.prompt)),
      prompt_size_(static_cast<int>(tokens_.size())),
      max_tokens_(prompt_size_ + std::min(request.max_new_tokens, context - prompt_size_)),
      sampling_(std::move(request.sampling)),
      stop_tokens_(std::move(request.stop_tokens)),
      score_prompt_(request.score_prompt),
      use_cache_(request.use_cache),
      turn_ends_(std::move(request.turn_ends)),
      seen_(std::move(seen)),
      num_cached_tokens_(prompt_size_) {
  if (request.constraint != nullptr) constraint_states_.push_back(std::move(request.constraint));
}

TokenSpan Sequence::ReusablePrefix() const {
  if (has_output()) return Prefix(length() - 1);
  return PromptSpan().First(score_prompt_ ? std::min(num_scored_, length() - 1) : length() - 1);
}

bool Sequence::IsStopToken(TokenId token) const { return std::ranges::count(stop_tokens_, token) > 0; }

// A token that is computed again keeps its phase. One that came from disk is computed as prefill.
Phase Sequence::PhaseAt(int position) const {
  if (position < std::ssize(origins_)) {
    return origins_[position] == TokenOrigin::kDecode ? Phase::kDecode : Phase::kPrefill;
  }
  return position < prompt_size_ ? Phase::kPrefill : Phase::kDecode;
}

int Sequence::NextSegmentSize(int max_tokens) const {
  max_tokens = std::min(max_tokens, num_pending());
  int count = 0;
  while (count < max_tokens && PhaseAt(num_scheduled_ + count) == PhaseAt(num_scheduled_)) ++count;
  return count;
}

int Sequence::CountValidDrafts(std::span<const TokenId> drafts) const {
  const int max_drafts = max_length() - static_cast<int>(tokens_.size() + drafts_.size());
  ConstraintState state = is_constrained() ? constraint_states_.back() : nullptr;
  int count = 0;
  for (; count < std::min<int>(max_drafts, std::ssize(drafts)) && !IsStopToken(drafts[count]); ++count) {
    if (!is_constrained()) continue;
    state = state->After(drafts[count]);
    if (state == nullptr) break;
  }
  return count;
}

int Sequence::MaxLoopTokens() const {
  const bool can_loop = has_output() && num_pending() == 1 && !is_constrained() && !sampling_.report_logits;
  return can_loop ? max_length() - length() : 0;
}

std::optional<coordinator::Request> Sequence::DraftModelRequest(std::span<const TokenId> ahead,
                                                                int max_new_tokens) const {
  const int remaining = max_length() - static_cast<int>(tokens_.size() + ahead.size());
  if (remaining <= 0 || !use_cache_) return std::nullopt;
  ConstraintState state = is_constrained() ? constraint_states_.front() : nullptr;
  for (const TokenId token : ahead) {
    if (IsStopToken(token)) return std::nullopt;
    if (!is_constrained()) continue;
    state = state->After(token);
    if (state == nullptr) return std::nullopt;
  }
  coordinator::Request request{tokens_,         std::min(max_new_tokens, remaining), sampling_, stop_tokens_, false,
                               std::move(state)};
  request.prompt.insert(request.prompt.end(), ahead.begin(), ahead.end());
  request.sampling.top_logprobs.reset();
  request.sampling.report_logits = false;
  return request;
}

void Sequence::SkipCached(std::span<const TokenOrigin> origins) {
  if (!has_output()) origins_.insert(origins_.end(), origins.begin(), origins.end());
  num_scheduled_ += static_cast<int>(origins.size());
}

proto::Segment Sequence::ScheduleSegment(const SegmentPlan& plan, uint64_t step_id,
                                         std::vector<ConstraintState>& masks) {
  const int begin = num_scheduled_;
  CARAVAN_CHECK(plan.num_tokens == NextSegmentSize(plan.num_tokens));
  CARAVAN_CHECK(plan.drafts.empty() ? plan.num_tokens > 0 : plan.num_tokens == num_pending() && begin >= prompt_size_);
  proto::Segment segment{.sequence = id_, .position = begin, .phase = PhaseAt(begin), .loop = plan.loop};
  if (plan.num_tokens > 0) segment.tokens.assign(&tokens_[begin], &tokens_[begin] + plan.num_tokens);
  for (const TokenId draft : plan.drafts) {
    segment.tokens.push_back(draft);
    drafts_.push_back(draft);
    if (is_constrained()) constraint_states_.push_back(constraint_states_.back()->After(draft));
  }
  const int end = num_scheduled_ += static_cast<int>(segment.tokens.size());
  origins_.resize(std::max<size_t>(origins_.size(), end));
  std::fill(origins_.begin() + begin, origins_.begin() + end,
            segment.phase == Phase::kDecode ? TokenOrigin::kDecode : TokenOrigin::kPrefill);
  num_cached_tokens_ = std::min(num_cached_tokens_, begin);
  last_step_ = step_id;

  const int scores_end = std::min(end, prompt_size_ - 1);
  if (score_prompt_ && scores_end > std::max(begin, num_scored_)) {
    segment.targets.assign(tokens_.begin() + begin + 1, tokens_.begin() + scores_end + 1);
  }
  if (end >= std::ssize(tokens_)) {
    segment.sample = true;
    // A draft that opens a segment is verified by the last sample of the previous segment.
    segment.drafts = static_cast<int>(plan.drafts.size()) - (plan.num_tokens == 0 ? 1 : 0);
    AddSamplingInputs(segment, masks);
  }
  if (segment.sample || !segment.targets.empty()) segment.sampling = sampling_;
  if (plan.loop > 0) segment.end_tokens = stop_tokens_;
  return segment;
}

// Adds the masks and the penalty counts, both of which depend on the drafts before each sample.
void Sequence::AddSamplingInputs(proto::Segment& segment, std::vector<ConstraintState>& masks) const {
  const size_t num_earlier_drafts = drafts_.size() - segment.drafts;  // before the segment's first sample
  for (int sample = 0; sample < segment.NumSamples() && is_constrained(); ++sample) {
    const ConstraintState& state = constraint_states_[num_earlier_drafts + sample];
    if (state->IsFree()) continue;
    segment.masked.push_back(sample);
    masks.push_back(state);
  }
  if (!sampling_.HasPenalties()) return;
  segment.seen = seen_;
  for (const TokenId draft : drafts().first(num_earlier_drafts)) CountOutput(segment.seen, draft);
}

Sequence::Progress Sequence::ApplyResult(int begin, int end, proto::SegmentResult result) {
  Progress progress;
  coordinator::Update& update = progress.update;
  // A failed decode segment still has the samples from before its failure.
  if (result.status.ok() || begin >= prompt_size_) {
    ApplyScores(begin, std::move(result.scored), update);
    for (ScoredToken& sampled : result.sampled) {
      AppendToken(std::move(sampled), progress);
      if (update.finish || progress.rejected_at || !update.status.ok()) break;
    }
  }
  // A failure after a rejected draft, or after the last token, is in a sample that plain decoding would never take.
  if (!update.finish && !progress.rejected_at) update.status.Update(result.status);
  if (begin < prompt_size_ && end > num_prefilled_ && update.status.ok()) {
    const int before = std::exchange(num_prefilled_, std::min(end, prompt_size_));
    progress.num_prefilled = num_prefilled_ - std::max(begin, before);
    if (end < prompt_size_ && !update.finish) update.prompt_done = end;
  }
  if (progress.has_update() && !std::exchange(has_reported_, true)) update.cached_tokens = num_cached_tokens_;
  return progress;
}

// After a rewind, a segment may score tokens whose scores have been reported already.
void Sequence::ApplyScores(int position, std::vector<ScoredToken> scored, coordinator::Update& update) {
  const int end = position + static_cast<int>(scored.size());
  if (scored.empty() || end <= num_scored_) return;
  CARAVAN_CHECK(position <= num_scored_);
  scored.erase(scored.begin(), scored.begin() + (num_scored_ - position));
  update.prompt_scores = std::move(scored);
  num_scored_ = end;
  if (!generates() && num_scored_ == length()) update.finish = coordinator::FinishReason::kLength;
}

void Sequence::AppendToken(ScoredToken sampled, Progress& progress) {
  const TokenId token = sampled.token;
  if (num_scheduled_ < std::ssize(tokens_)) {  // A decode loop computed the previous token without its being scheduled.
    origins_.resize(std::max<size_t>(origins_.size(), ++num_scheduled_), TokenOrigin::kDecode);
  }
  if (!drafts_.empty() && drafts_.front() == token) {
    ++progress.num_accepted;
    drafts_.erase(drafts_.begin());
    if (is_constrained()) constraint_states_.pop_front();
  } else {
    if (is_constrained() && !IsStopToken(token)) {
      ConstraintState next = constraint_states_.front()->After(token);
      if (next == nullptr) {
        progress.update.status = Error(StatusCode::kInternal, "token {} was drawn against the constraint", token);
        return;
      }
      constraint_states_ = {std::move(next)};
    }
    if (!drafts_.empty()) progress.rejected_at = static_cast<int>(tokens_.size());
  }
  tokens_.push_back(token);
  if (sampling_.HasPenalties()) CountOutput(seen_, token);
  progress.update.tokens.push_back(std::move(sampled));
  if (std::ssize(tokens_) == max_tokens_) progress.update.finish = coordinator::FinishReason::kLength;
  if (IsStopToken(token)) progress.update.finish = coordinator::FinishReason::kStop;
}

void Sequence::Rewind(int position) {
  CARAVAN_CHECK(position <= num_scheduled_);
  num_scheduled_ = position;
  drafts_.clear();
  constraint_states_.resize(std::min<size_t>(constraint_states_.size(), 1));
  if (!has_output()) origins_.resize(position);
  ++attempt_;
}

}  // namespace caravan::schedule
