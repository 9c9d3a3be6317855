// Drafts from a small model, which writes ahead of a sequence with the same seed and starts again where it was wrong.
//
// No step waits for it. While its proposals are wrong, late or not worth checking, it rests for longer and longer.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/schedule/commands.h"
#include "coordinator/schedule/draft/draft.h"
#include "coordinator/schedule/sequence.h"

namespace caravan {

class ModelDrafter {
 public:
  // What the draft model is to do from now on, if that has changed.
  std::optional<DraftOrder> Steer(const Sequence& sequence);
  std::optional<DraftOrder> Stop(RequestId request);

  void Hear(const Proposal& proposal);

  // The sequence has `added` more tokens, of which `used` were this drafter's guesses.
  void Count(int added, int used);

  TokenDraft Guess(std::span<const TokenId> tokens);

 private:
  void Check(std::span<const TokenId> tokens);

  uint64_t ticket_ = 0;
  bool asked_ = false;  // an order stands
  bool right_ = false;  // and all that has been checked of its answer was right
  int start_ = 0;       // the position of the first proposal that has not been checked
  std::vector<TokenId> proposals_;
  int awaited_ = 0;  // the position up to which the order asks
  HitRate rate_{0.6};

  int trial_tokens_ = 0;
  int trial_used_ = 0;
  int rest_ = 0;  // tokens
  int last_rest_ = 0;
};

}  // namespace caravan
