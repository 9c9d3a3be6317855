// The interface of a source of drafts for speculative decoding.
#pragma once

#include <span>
#include <vector>

#include "base/inference/types.h"

namespace caravan::schedule {

// A guess at the tokens that follow a sequence's known tokens.
struct TokenDraft {
  std::vector<TokenId> tokens;
  std::vector<double> survival;  // for each token, the probability that it and all those before it are accepted

  // `probability` is that of the token being accepted if all those before it are.
  void Add(TokenId token, double probability) {
    tokens.push_back(token);
    survival.push_back(survival.empty() ? probability : survival.back() * probability);
  }
};

// A drafter serves one sequence. It must answer at once, because no step waits for it. A draft never changes the
// output, only how soon it comes.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Returns a draft, possibly empty, of what follows `tokens`, which begin with the tokens of the previous call. The
  // caller can use `wanted` tokens; a drafter that already has more may return them too.
  virtual TokenDraft Propose(std::span<const TokenId> tokens, int wanted) = 0;

  // Reports that the sequence has `num_new` more tokens, of which `num_accepted` were this drafter's drafts.
  virtual void OnTokens(int /*num_new*/, int /*num_accepted*/) {}
};

// A moving average of how often some kind of draft token has been right.
class AcceptanceRate {
 public:
  explicit AcceptanceRate(double prior) : num_accepted_(prior * kPriorWeight) {}

  double value() const { return num_accepted_ / num_observed_; }

  void Observe(bool accepted) {
    num_accepted_ = num_accepted_ * kDecay + (accepted ? 1 : 0);
    num_observed_ = num_observed_ * kDecay + 1;
  }

 private:
  static constexpr double kPriorWeight = 4;  // observations
  static constexpr double kDecay = 0.97;

  double num_accepted_;
  double num_observed_ = kPriorWeight;
};

}  // namespace caravan::schedule
