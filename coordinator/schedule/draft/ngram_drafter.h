// Drafts by n-gram lookup in the sequence's own tokens, also known as prompt lookup: it finds the earlier passage that
// best matches the latest tokens, and proposes what followed it.
//
// Every new token is compared with what would have been proposed, so the drafter learns its acceptance rate without
// costing a step. The work for each token is bounded, however long the sequence is.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "coordinator/schedule/draft/drafter.h"

namespace caravan::schedule {

class NgramDrafter : public Drafter {
 public:
  // Returns either `wanted` tokens or none.
  TokenDraft Propose(std::span<const TokenId> tokens, int wanted) override;

 private:
  void CatchUp(std::span<const TokenId> tokens);
  void FindLongerMatch(std::span<const TokenId> tokens);
  void ExtendIndex(std::span<const TokenId> tokens);
  size_t BucketOf(std::span<const TokenId> tokens, int position) const;

  // A hash table from a pair of tokens to the positions that follow it. Each bucket is a chain, latest first, ended by
  // 0.
  std::vector<int> chain_heads_;  // by bucket
  std::vector<int> chain_next_;   // by position

  int num_seen_ = 0;      // tokens that CatchUp has processed
  int source_ = 0;        // the earlier position whose token is expected next
  int match_length_ = 0;  // how many tokens before `source_` equal the latest ones; 0 if there is no match

  // Longer matches are right more often. These rates are for lengths of 2 or 3, of 4 to 7, and so on.
  std::array<AcceptanceRate, 5> acceptance_{AcceptanceRate(0.25), AcceptanceRate(0.5), AcceptanceRate(0.75),
                                            AcceptanceRate(0.88), AcceptanceRate(0.94)};
};

}  // namespace caravan::schedule
