#include "coordinator/schedule/draft/model_drafter.h"

#include <algorithm>
#include <utility>

namespace caravan {
namespace {

// It is asked for this many tokens, whenever it is fewer ahead.
constexpr int kStride = 16;

// It goes on while this many of a trial's tokens come from it.
constexpr int kTrialTokens = 32;
constexpr int kLeastUsed = 6;
constexpr int kLongestRest = 4096;

}  // namespace

std::optional<DraftOrder> ModelDrafter::Steer(const Sequence& sequence) {
  if (rest_ > 0) return Stop(sequence.id());
  Check(sequence.tokens());
  if (right_ && (start_ + std::ssize(proposals_) < awaited_ || std::ssize(proposals_) >= kStride)) return std::nullopt;
  std::optional<Request> ask = sequence.Continuation(proposals_, kStride);
  if (!ask) return right_ ? std::nullopt : Stop(sequence.id());
  asked_ = right_ = true;
  start_ = static_cast<int>(sequence.tokens().size());
  awaited_ = static_cast<int>(ask->prompt.size()) + ask->max_new_tokens;
  return DraftOrder{sequence.id(), ++ticket_, std::move(ask)};
}

std::optional<DraftOrder> ModelDrafter::Stop(RequestId request) {
  right_ = false;
  proposals_.clear();
  if (!std::exchange(asked_, false)) return std::nullopt;
  return DraftOrder{request, ++ticket_};
}

void ModelDrafter::Hear(const Proposal& proposal) {
  if (!right_ || proposal.ticket != ticket_) return;
  proposals_.insert(proposals_.end(), proposal.tokens.begin(), proposal.tokens.end());
}

void ModelDrafter::Count(int added, int used) {
  if (!asked_) {
    rest_ = std::max(rest_ - added, 0);
    return;
  }
  trial_tokens_ += added;
  trial_used_ += used;
  if (trial_tokens_ < kTrialTokens) return;
  rest_ = last_rest_ = trial_used_ >= kLeastUsed ? 0 : std::clamp(4 * last_rest_, 2 * kTrialTokens, kLongestRest);
  trial_tokens_ = trial_used_ = 0;
}

TokenDraft ModelDrafter::Guess(std::span<const TokenId> tokens) {
  Check(tokens);
  TokenDraft draft;
  for (const TokenId token : proposals_) draft.Add(token, rate_.value());
  return draft;
}

// Leaves only the proposals that come after `tokens`.
void ModelDrafter::Check(std::span<const TokenId> tokens) {
  while (!proposals_.empty() && start_ < std::ssize(tokens)) {
    right_ = proposals_.front() == tokens[start_++];
    rate_.Count(right_);
    proposals_.erase(proposals_.begin(), right_ ? proposals_.begin() + 1 : proposals_.end());
  }
}

}  // namespace caravan
