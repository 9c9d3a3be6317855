// Guesses at a sequence's next tokens, and how likely they are to be right.
#pragma once

#include <vector>

#include "base/inference/types.h"

namespace caravan {

// The most tokens of a stream in one step.
inline constexpr int kMostWindow = 32;

// From the end of the known tokens.
struct TokenDraft {
  std::vector<TokenId> tokens;
  std::vector<double> survival;  // for each token, the chance that it and all before it are right

  void Add(TokenId token, double chance) {
    tokens.push_back(token);
    survival.push_back(survival.empty() ? chance : survival.back() * chance);
  }
};

// How often some kind of guess has been right of late.
class HitRate {
 public:
  explicit HitRate(double expected) : hits_(expected * kPriorTrials) {}

  double value() const { return hits_ / trials_; }

  void Count(bool hit) {
    hits_ = hits_ * kMemory + (hit ? 1 : 0);
    trials_ = trials_ * kMemory + 1;
  }

 private:
  static constexpr double kPriorTrials = 4;
  static constexpr double kMemory = 0.97;

  double hits_;
  double trials_ = kPriorTrials;
};

}  // namespace caravan
