// Drafts from a sequence's own text: what followed the earlier passage that ends most like it.
//
// Every token is checked against what would have been guessed, so it learns how often it is right without costing a
// step. A token takes bounded time however long the text is.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "coordinator/schedule/draft/draft.h"

namespace caravan {

class TextDrafter {
 public:
  // `tokens` starts with those of the last call.
  void Follow(std::span<const TokenId> tokens);

  // `count` tokens or none, after the ones that were last followed.
  TokenDraft Guess(std::span<const TokenId> tokens, int count) const;

 private:
  size_t BucketOf(std::span<const TokenId> tokens, int end) const;
  void Index(std::span<const TokenId> tokens);
  void Search(std::span<const TokenId> tokens);

  // Chains of the positions that come after the same pair of tokens, latest first. 0 ends a chain.
  std::vector<int> latest_;
  std::vector<int> earlier_;  // by position

  int followed_ = 0;
  int source_ = 0;   // where the next token is expected to be copied from
  int matched_ = 0;  // how many tokens before there equal the last ones; 0 if there is no source

  // For matches of 2 or 3 tokens, 4 to 7, and so on.
  std::array<HitRate, 5> rates_{HitRate(0.25), HitRate(0.5), HitRate(0.75), HitRate(0.88), HitRate(0.94)};
};

}  // namespace caravan
