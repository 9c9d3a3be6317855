#include "cli/measure/divergence.h"

#include <cmath>

#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace cli;

TEST(Divergence, IsThatOfTheModelFromTheReference) {
  const std::vector<float> even{7, 7}, skewed{-50 + std::log(3.0F), -50};
  EXPECT_NEAR(Divergence(even, skewed), 0.5 * std::log(0.5 / 0.75) + 0.5 * std::log(0.5 / 0.25), 1e-5);
  EXPECT_NEAR(Divergence(skewed, even), 0.75 * std::log(1.5) + 0.25 * std::log(0.5), 1e-5);
}

TEST(Perplexity, ComesWithItsStandardError) {
  const Estimate estimate = PerplexityOf(std::vector{-1.0, -3.0});
  EXPECT_DOUBLE_EQ(estimate.mean, std::exp(2));
  EXPECT_DOUBLE_EQ(estimate.error, std::exp(2));
}

TEST(LogitStore, KeepsRowsMinusTheirMaximumOrSaysThatThereIsNoRoom) {
  const LogitStore store = Must(LogitStore::Create(2, 3));
  ASSERT_OK(store.Put(1, std::vector{1e6F, 1e6F - 2.5F, -1e30F}));
  EXPECT_THAT(Must(store.Get(1)), testing::ElementsAre(0, -2.5F, -1000));
  EXPECT_THAT(LogitStore::Create(int64_t{1} << 40, 1 << 18), FailsWith("--chunks makes them fewer"));
}

}  // namespace
}  // namespace caravan::test
