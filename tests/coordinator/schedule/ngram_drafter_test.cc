#include "coordinator/schedule/draft/ngram_drafter.h"

#include <gtest/gtest.h>

#include <vector>

namespace caravan {
namespace {

using namespace schedule;

TEST(NgramDrafter, FollowsTheLongestMatchAndFindsItsPlaceAfterAnEdit) {
  std::vector<TokenId> tokens{1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 0, 1, 2, 3};
  NgramDrafter drafter;
  const auto draft_after = [&](const std::vector<TokenId>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
    return drafter.Propose(tokens, 3).tokens;
  };
  EXPECT_EQ(draft_after({}), (std::vector{4, 5, 6}));
  EXPECT_TRUE(draft_after({4, 50}).empty());
  EXPECT_EQ(draft_after({6, 7}), (std::vector{8, 9, 2}));
  EXPECT_EQ(draft_after({60, 61, 60, 61}), (std::vector{60, 61, 60}));
}

}  // namespace
}  // namespace caravan
