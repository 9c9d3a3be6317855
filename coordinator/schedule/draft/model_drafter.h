// Drafts with a separate small model, which generates ahead of the sequence with the same seed and restarts from
// wherever it was wrong.
//
// The draft model runs asynchronously. While its tokens are wrong, late or not worth verifying, the drafter backs off
// for longer and longer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/draft/drafter.h"
#include "coordinator/schedule/sequence.h"

namespace caravan::schedule {

class ModelDrafter : public Drafter {
 public:
  explicit ModelDrafter(coordinator::RequestId request) : request_(request) {}

  TokenDraft Propose(std::span<const TokenId> tokens, int wanted) override;
  void OnTokens(int num_new, int num_accepted) override;

  // These return an order for the draft model, if what it should be doing has changed.
  std::optional<DraftOrder> NextOrder(const Sequence& sequence);
  std::optional<DraftOrder> Stop();

  // Takes tokens from the draft model. Those for an outdated order are ignored.
  void Receive(const Proposal& proposal);

 private:
  void CompareWithOutput(std::span<const TokenId> tokens);

  coordinator::RequestId request_;
  uint64_t order_id_ = 0;
  bool is_active_ = false;      // whether the latest order submitted a request
  bool is_on_track_ = false;    // whether that request's tokens have matched the sequence's output so far
  std::vector<TokenId> ahead_;  // the tokens received that have not been compared with the output
  int ahead_position_ = 0;      // the position of the first of those
  int order_end_position_ = 0;  // the position up to which the latest order generates
  AcceptanceRate acceptance_{0.6};

  // The drafter's usefulness is judged over periods of output tokens.
  int period_tokens_ = 0;
  int period_accepted_ = 0;
  int backoff_tokens_ = 0;  // the length of the latest backoff
  int backoff_left_ = 0;
};

}  // namespace caravan::schedule
