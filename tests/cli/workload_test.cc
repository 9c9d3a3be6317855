#include "cli/measure/workload.h"

#include <gtest/gtest.h>

namespace caravan {
namespace {

using namespace cli;

using enum Workload::Kind;

// 600 bytes of dense weights, and a tenth of 4,000 bytes of experts.
constexpr TokenCost kCost = {
    .read_bytes = 1000, .expert_read_bytes = 400, .expert_bytes = 4000, .operations = 5000, .head_operations = 1000};
constexpr MachineLimits kMachine = {.read_bytes_per_second = 1e5, .operations_per_second = 4e6};

TEST(LimitOf, OneStreamReadsItsWeightsAndItsCacheForEachToken) {
  const SpeedLimit limit = LimitOf({kDecode, 100}, kCost, kMachine);
  EXPECT_NEAR(limit.tokens_per_second, 100, 1e-9);
  EXPECT_TRUE(limit.memory_bound);
  EXPECT_NEAR(limit.memory, 100, 1e-9);
  EXPECT_NEAR(limit.compute, 800, 1e-9);

  TokenCost with_cache = kCost;
  with_cache.cache_bytes = 2;
  EXPECT_NEAR(LimitOf({kDecode, 100, 450}, with_cache, kMachine).tokens_per_second, 50, 1e-9);
}

TEST(LimitOf, StreamsShareTheDenseWeightsAndSomeExperts) {
  EXPECT_NEAR(LimitOf({kDecode, 100, 0, 2}, kCost, kMachine).tokens_per_second, 2e5 / (600 + 0.19 * 4000), 1e-9);
}

TEST(LimitOf, LongPromptIsBoundByArithmeticAndUsesTheHeadOnce) {
  const SpeedLimit limit = LimitOf({kPrefill, 1000}, kCost, kMachine);
  EXPECT_NEAR(limit.tokens_per_second, 1000 * 4e6 / (1000 * 4000 + 1000), 1e-9);
  EXPECT_FALSE(limit.memory_bound);
}

TEST(LimitOf, AttentionIsComputedOverTheMeanDepth) {
  TokenCost cost = kCost;
  cost.prompt_attention_operations = 10;
  cost.decode_attention_operations = 30;
  EXPECT_NEAR(LimitOf({kPrefill, 1000, 100}, cost, kMachine).tokens_per_second, 4e9 / (1000 * 10'000 + 1000), 1e-9);
  EXPECT_NEAR(LimitOf({kDecode, 1000, 2000}, cost, kMachine).tokens_per_second, 4e6 / (5000 + 75'000), 1e-9);
}

TEST(DecodeRate, CountsOnlyTheTimeWhenAllStreamsDecode) {
  // The first is slow while the second's prompt is read, and the second is fast once it is alone.
  const std::vector<Arrivals> streams = {{0, 10, 20.01, 21.01, 22.01}, {20, 21, 22, 23, 23.1, 23.2}};
  EXPECT_NEAR(DecodeRate(streams).value_or(0), 2, 1e-9);
}

TEST(DecodeRate, StreamsThatNeverOverlapHaveNone) { EXPECT_FALSE(DecodeRate(std::vector<Arrivals>{{0, 1}, {2, 3}})); }

TEST(RatesOverTime, TimesTheFirstMiddleAndLastSixteenth) {
  Arrivals slowing{7};
  for (int token = 0; token < 32; ++token) slowing.push_back(slowing.back() + (token < 15 ? 1 : token < 30 ? 2 : 4));
  EXPECT_EQ(RatesOverTime(std::vector{slowing, slowing}), (std::array{2.0, 1.0, 0.5}));
  EXPECT_FALSE(RatesOverTime(std::vector<Arrivals>{{0, 1, 2}}));
  EXPECT_FALSE(RatesOverTime(std::array{Arrivals(40, 1.0)}));
}

}  // namespace
}  // namespace caravan
