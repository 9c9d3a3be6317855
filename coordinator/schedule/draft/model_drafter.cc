#include "coordinator/schedule/draft/model_drafter.h"

#include <algorithm>
#include <utility>

namespace caravan::schedule {
namespace {

// The draft model is asked for this many more tokens whenever it is fewer than this many ahead.
constexpr int kTokensPerOrder = 16;

// The drafter backs off after a period in which too few of the output tokens were its drafts.
constexpr int kPeriodTokens = 32;
constexpr int kMinAcceptedPerPeriod = 6;
constexpr int kMinBackoffTokens = 2 * kPeriodTokens;
constexpr int kMaxBackoffTokens = 4096;

}  // namespace

TokenDraft ModelDrafter::Propose(std::span<const TokenId> tokens, int /*wanted*/) {
  CompareWithOutput(tokens);
  TokenDraft draft;
  for (const TokenId token : ahead_) draft.Add(token, acceptance_.value());
  return draft;
}

void ModelDrafter::OnTokens(int num_new, int num_accepted) {
  if (!is_active_) {
    backoff_left_ = std::max(backoff_left_ - num_new, 0);
    return;
  }
  period_tokens_ += num_new;
  period_accepted_ += num_accepted;
  if (period_tokens_ < kPeriodTokens) return;
  const bool was_useful = period_accepted_ >= kMinAcceptedPerPeriod;
  backoff_tokens_ = was_useful ? 0 : std::clamp(4 * backoff_tokens_, kMinBackoffTokens, kMaxBackoffTokens);
  backoff_left_ = backoff_tokens_;
  period_tokens_ = period_accepted_ = 0;
}

std::optional<DraftOrder> ModelDrafter::NextOrder(const Sequence& sequence) {
  if (backoff_left_ > 0) return Stop();
  CompareWithOutput(sequence.tokens());
  const bool is_generating = ahead_position_ + std::ssize(ahead_) < order_end_position_;
  if (is_on_track_ && (is_generating || std::ssize(ahead_) >= kTokensPerOrder)) return std::nullopt;
  std::optional<coordinator::Request> request = sequence.DraftModelRequest(ahead_, kTokensPerOrder);
  if (!request) return is_on_track_ ? std::nullopt : Stop();
  is_active_ = is_on_track_ = true;
  ahead_position_ = static_cast<int>(sequence.tokens().size());
  order_end_position_ = static_cast<int>(request->prompt.size()) + request->max_new_tokens;
  return DraftOrder{request_, ++order_id_, std::move(request)};
}

std::optional<DraftOrder> ModelDrafter::Stop() {
  is_on_track_ = false;
  ahead_.clear();
  if (!std::exchange(is_active_, false)) return std::nullopt;
  return DraftOrder{request_, ++order_id_};
}

void ModelDrafter::Receive(const Proposal& proposal) {
  if (!is_on_track_ || proposal.order_id != order_id_) return;
  ahead_.insert(ahead_.end(), proposal.tokens.begin(), proposal.tokens.end());
}

// Drops the received tokens that the sequence has caught up with, or all of them at the first mismatch.
void ModelDrafter::CompareWithOutput(std::span<const TokenId> tokens) {
  while (!ahead_.empty() && ahead_position_ < std::ssize(tokens)) {
    is_on_track_ = ahead_.front() == tokens[ahead_position_++];
    acceptance_.Observe(is_on_track_);
    ahead_.erase(ahead_.begin(), is_on_track_ ? ahead_.begin() + 1 : ahead_.end());
  }
}

}  // namespace caravan::schedule
