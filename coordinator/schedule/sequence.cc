#include "coordinator/schedule/sequence.h"

#include <iterator>
#include <utility>

#include "base/inference/seen_tokens.h"

namespace caravan {

Sequence::Sequence(RequestId id, Request request, std::vector<SeenToken> seen, int context)
    : id_(id),
      tokens_(std::move(request.prompt)),
      prompt_size_(static_cast<int>(tokens_.size())),
      limit_(prompt_size_ + std::min(request.max_new_tokens, context - prompt_size_)),
      sampling_(std::move(request.sampling)),
      stop_tokens_(std::move(request.stop_tokens)),
      score_prompt_(request.score_prompt),
      use_cache_(request.use_cache),
      turn_ends_(std::move(request.turn_ends)),
      seen_(std::move(seen)),
      cached_(prompt_size_) {
  if (request.constraint != nullptr) points_.push_back(std::move(request.constraint));
}

Text Sequence::Wanted() const {
  if (has_output()) return Computed(length() - 1);
  return {tokens().first(score_prompt_ ? std::min(scored_, length() - 1) : length() - 1), {}};
}

bool Sequence::Stops(TokenId token) const { return std::ranges::count(stop_tokens_, token) > 0; }

Phase Sequence::PhaseAt(int position) const {
  if (position < std::ssize(origins_))
    return origins_[position] == TokenOrigin::kDecode ? Phase::kDecode : Phase::kPrefill;
  return position < prompt_size_ ? Phase::kPrefill : Phase::kDecode;
}

void Sequence::Skip(std::span<const TokenOrigin> origins) {
  if (!has_output()) origins_.insert(origins_.end(), origins.begin(), origins.end());
  scheduled_ += static_cast<int>(origins.size());
}

int Sequence::Reach(int most) const {
  most = std::min(most, ready());
  int count = 0;
  while (count < most && PhaseAt(scheduled_ + count) == PhaseAt(scheduled_)) ++count;
  return count;
}

int Sequence::Admissible(std::span<const TokenId> drafts) const {
  const int room = final_length() - static_cast<int>(tokens_.size() + guesses_.size());
  Point point = points_.empty() ? nullptr : points_.back();
  int count = 0;
  for (; count < std::min<int>(room, std::ssize(drafts)) && !Stops(drafts[count]); ++count) {
    if (points_.empty()) continue;
    point = point->After(drafts[count]);
    if (point == nullptr) break;
  }
  return count;
}

Segment Sequence::Cut(int count, std::span<const TokenId> drafts, std::vector<Point>& masks) {
  const int begin = scheduled_;
  CARAVAN_CHECK(count == Reach(count) && (drafts.empty() ? count > 0 : count == ready() && begin >= prompt_size_));
  Segment segment{.sequence = id_, .position = begin, .phase = PhaseAt(begin)};
  if (count > 0) segment.tokens.assign(&tokens_[begin], &tokens_[begin] + count);
  for (const TokenId draft : drafts) {
    segment.tokens.push_back(draft);
    guesses_.push_back(draft);
    if (!points_.empty()) points_.push_back(points_.back()->After(draft));
  }
  const int end = scheduled_ += static_cast<int>(segment.tokens.size());
  origins_.resize(std::max<size_t>(origins_.size(), end));
  std::fill(origins_.begin() + begin, origins_.begin() + end,
            segment.phase == Phase::kDecode ? TokenOrigin::kDecode : TokenOrigin::kPrefill);
  cached_ = std::min(cached_, begin);

  const int scores_end = std::min(end, prompt_size_ - 1);
  if (score_prompt_ && scores_end > std::max(begin, scored_)) {
    segment.targets.assign(tokens_.begin() + begin + 1, tokens_.begin() + scores_end + 1);
  }
  if (end >= std::ssize(tokens_)) {
    segment.sample = true;
    // A draft that opens a segment is checked by the last draw of the segment before.
    segment.drafts = static_cast<int>(drafts.size()) - (count == 0 ? 1 : 0);
    AddDraws(segment, masks);
  }
  if (segment.sample || !segment.targets.empty()) segment.sampling = sampling_;
  return segment;
}

void Sequence::AddDraws(Segment& segment, std::vector<Point>& masks) const {
  const size_t before = guesses_.size() - segment.drafts;  // guesses, that the first draw follows
  for (int draw = 0; draw < segment.Draws() && !points_.empty(); ++draw) {
    if (points_[before + draw]->IsFree()) continue;
    segment.masked.push_back(draw);
    masks.push_back(points_[before + draw]);
  }
  if (!sampling_.HasPenalties()) return;
  segment.seen = seen_;
  for (const TokenId guess : guesses().first(before)) CountOutput(segment.seen, guess);
}

int Sequence::MostLoop() const {
  const bool can_loop = has_output() && ready() == 1 && points_.empty() && !sampling_.report_logits;
  return can_loop ? final_length() - length() : 0;
}

std::optional<Request> Sequence::Continuation(std::span<const TokenId> ahead, int max_new_tokens) const {
  const int room = final_length() - static_cast<int>(tokens_.size() + ahead.size());
  if (room <= 0 || !use_cache_) return std::nullopt;
  Point point = points_.empty() ? nullptr : points_.front();
  for (const TokenId token : ahead) {
    if (Stops(token)) return std::nullopt;
    if (points_.empty()) continue;
    point = point->After(token);
    if (point == nullptr) return std::nullopt;
  }
  Request request{tokens_, std::min(max_new_tokens, room), sampling_, stop_tokens_, false, std::move(point)};
  request.prompt.insert(request.prompt.end(), ahead.begin(), ahead.end());
  request.sampling.top_logprobs.reset();
  request.sampling.report_logits = false;
  return request;
}

Sequence::Outcome Sequence::Absorb(int position, int end, SegmentResult result) {
  Outcome outcome;
  Update& update = outcome.update;
  // A draw that failed after a wrong guess would never have been made without it.
  if (result.status.ok() || position >= prompt_size_) {
    AbsorbScores(position, std::move(result.scored), update);
    for (ScoredToken& sampled : result.sampled) {
      AbsorbToken(std::move(sampled), outcome);
      if (update.finish || outcome.wrong || !update.status.ok()) break;
    }
  }
  if (!update.finish && !outcome.wrong) update.status.Update(result.status);
  if (position < prompt_size_ && end > prompt_done_ && update.status.ok()) {
    const int before = std::exchange(prompt_done_, std::min(end, prompt_size_));
    outcome.computed = prompt_done_ - std::max(position, before);
    if (end < prompt_size_ && !update.finish) update.prompt_done = end;
  }
  if (outcome.is_news() && !std::exchange(reported_, true)) update.cached_tokens = cached_;
  return outcome;
}

// After going back, a segment may score again what has been reported.
void Sequence::AbsorbScores(int position, std::vector<ScoredToken> scored, Update& update) {
  const int end = position + static_cast<int>(scored.size());
  if (scored.empty() || end <= scored_) return;
  CARAVAN_CHECK(position <= scored_);
  scored.erase(scored.begin(), scored.begin() + (scored_ - position));
  update.prompt_scores = std::move(scored);
  scored_ = end;
  if (!generates() && scored_ == length()) update.finish = FinishReason::kLength;
}

void Sequence::AbsorbToken(ScoredToken sampled, Outcome& outcome) {
  const TokenId token = sampled.token;
  if (scheduled_ < std::ssize(tokens_)) {  // a loop has computed the token before
    origins_.resize(std::max<size_t>(origins_.size(), ++scheduled_), TokenOrigin::kDecode);
  }
  if (!guesses_.empty() && guesses_.front() == token) {
    ++outcome.accepted;
    guesses_.erase(guesses_.begin());
    if (!points_.empty()) points_.pop_front();
  } else {
    if (!points_.empty() && !Stops(token)) {
      Point next = points_.front()->After(token);
      if (next == nullptr) {
        outcome.update.status = Error(StatusCode::kInternal, "token {} was drawn against the constraint", token);
        return;
      }
      points_ = {std::move(next)};
    }
    if (!guesses_.empty()) outcome.wrong = static_cast<int>(tokens_.size());
  }
  tokens_.push_back(token);
  if (sampling_.HasPenalties()) CountOutput(seen_, token);
  outcome.update.tokens.push_back(std::move(sampled));
  if (std::ssize(tokens_) == limit_) outcome.update.finish = FinishReason::kLength;
  if (Stops(token)) outcome.update.finish = FinishReason::kStop;
}

void Sequence::GoBack(int position) {
  CARAVAN_CHECK(position <= scheduled_);
  scheduled_ = position;
  guesses_.clear();
  points_.resize(std::min<size_t>(points_.size(), 1));
  if (!has_output()) origins_.resize(position);
  ++attempt_;
}

}  // namespace caravan
