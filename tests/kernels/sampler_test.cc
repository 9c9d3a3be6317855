#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "kernels/sampling.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace kernels;

using test::FailsWith;
using test::Must;
using testing::ElementsAre;

ScoredToken Sample(std::vector<float> logits, const SamplingParams& params, Draw draw = {}) {
  draw.params = &params;
  std::vector<float> copy = logits;
  ScoredToken drawn = Must(SampleRow(logits, draw));
#ifdef __x86_64__
  EXPECT_EQ(Must(SampleRow(copy, draw, __builtin_cpu_supports("avx2"))), drawn);
#endif
  return drawn;
}

std::set<TokenId> Drawn(const std::vector<float>& logits, const SamplingParams& params) {
  std::set<TokenId> tokens;
  for (int position = 0; position < 500; ++position)
    tokens.insert(Sample(logits, params, {.position = position}).token);
  return tokens;
}

std::vector<float> RandomLogits(int count, float spread, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

// The distribution by its textbook definition, with a sort.
std::vector<double> Probabilities(const std::vector<float>& logits, const SamplingParams& params) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
  std::vector<double> p(logits.size());
  for (int rank = 0; const int token : order) {
    const double odds = std::exp((logits[token] - logits[order[0]]) / double{params.temperature});
    if (odds >= params.min_p && (params.top_k == 0 || rank++ < params.top_k)) p[token] = odds;
  }
  const double wanted = std::accumulate(p.begin(), p.end(), 0.0) * params.top_p;
  double kept = 0;
  for (const int token : order) {
    if (kept >= wanted) p[token] = 0;
    kept += p[token];
  }
  for (double& share : p) share /= kept;
  return p;
}

const std::vector<SamplingParams>& Settings() {
  static const std::vector<SamplingParams> settings = {
      {},
      {.temperature = 0.6F, .top_p = 0.9F},
      {.temperature = 2, .top_k = 7},
      {.min_p = 0.05F},
      {.temperature = 1.5F, .top_k = 100, .top_p = 0.8F, .min_p = 0.02F},
  };
  return settings;
}

TEST(Sampler, OddsAreTheExponential) {
  for (int i = 0; i < 4000; ++i) {
    const float x = static_cast<float>(-i) / 200;
    EXPECT_NEAR(sampling::Odds(x, 0, sampling::LogitScale(1)) / std::exp(double{x}), 1, 2e-7 * (1 - x)) << x;
  }
}

TEST(Sampler, FrequenciesFollowTheDistribution) {
  constexpr int kDraws = 30000;
  const std::vector<float> logits = RandomLogits(150, 1.2F, 1);
  for (const bool by_seed : {false, true}) {
    for (SamplingParams params : Settings()) {
      std::vector<int> counts(logits.size());
      for (int i = 0; i < kDraws; ++i) {
        params.seed = by_seed ? i : 0;
        ++counts[Sample(logits, params, {.position = by_seed ? 0 : i}).token];
      }
      const std::vector<double> p = Probabilities(logits, params);
      double chi_square = 0;
      int freedom = -1;
      for (size_t token = 0; token < p.size(); ++token) {
        if (p[token] == 0) {
          EXPECT_EQ(counts[token], 0);
          continue;
        }
        chi_square += std::pow(counts[token] - p[token] * kDraws, 2) / (p[token] * kDraws);
        ++freedom;
      }
      EXPECT_LT(chi_square, freedom + 5 * std::sqrt(2.0 * freedom));
    }
  }
}

TEST(Sampler, InvertsTheDistributionOfALargeVocabularyWithTies) {
  std::vector<float> logits = RandomLogits(20011, 2, 2);
  for (float& logit : logits) logit = std::round(logit * 4) / 4;
  for (const SamplingParams& params : Settings()) {
    const std::vector<double> p = Probabilities(logits, params);
    for (int position = 0; position < 20; ++position) {
      const TokenId token = Sample(logits, params, {.position = position}).token;
      const double uniform = static_cast<double>(sampling::RandomBelow(0, position, uint64_t{1} << 50)) * 0x1p-50;
      EXPECT_GT(p[token], 0);
      EXPECT_NEAR(std::accumulate(p.begin(), p.begin() + token, p[token] / 2), uniform, p[token] / 2 + 1e-6);
    }
  }
}

TEST(Sampler, TiesGoToTheLowestIds) {
  const std::vector<float> logits = {-1, -0.0F, 0, 0, 0};
  EXPECT_THAT(Drawn(logits, {.temperature = 0}), ElementsAre(1));
  EXPECT_THAT(Drawn(logits, {.top_k = 2}), ElementsAre(1, 2));
  EXPECT_THAT(Drawn(logits, {.top_p = 0.6F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Drawn(logits, {.top_p = 0}), ElementsAre(1));
}

TEST(Sampler, ExtremeSettingsStillDrawTheRightTokens) {
  EXPECT_THAT(Drawn({1, 3, 2}, {.temperature = 1e-44F}), ElementsAre(1));
  EXPECT_THAT(Drawn({1, 3, 2}, {.temperature = 1e30F, .top_k = 1000}), ElementsAre(0, 1, 2));
  EXPECT_THAT(Drawn({-3e38F, 3e38F, 0}, {.min_p = 1}), ElementsAre(1));
  const std::vector<SeenToken> seen = {{0, 0}};
  EXPECT_EQ(Sample({1, 3, 2}, {.repetition_penalty = 1e-44F}, {.seen = seen}).token, 0);
}

TEST(Sampler, PenaltiesTellPromptFromOutput) {
  const std::vector<SeenToken> seen = {{0, 0}, {1, 3}};
  const auto greedy = [&](const std::vector<float>& logits, SamplingParams params) {
    params.temperature = 0;
    return Sample(logits, params, {.seen = seen}).token;
  };
  EXPECT_EQ(greedy({4, 5, 3}, {.repetition_penalty = 2}), 2);
  EXPECT_EQ(greedy({-2, -2, -3}, {.repetition_penalty = 2}), 2);
  EXPECT_EQ(greedy({4, 5, 3.5F}, {.presence_penalty = 1.1F}), 0);
  EXPECT_EQ(greedy({4, 5, 3.5F}, {.presence_penalty = 0.9F}), 1);
  EXPECT_EQ(greedy({4, 5, 3.5F}, {.frequency_penalty = 0.4F}), 0);
  EXPECT_EQ(greedy({4, 0, 5.5F}, {.repetition_penalty = 2, .logit_bias = {{0, 6}}}), 2);
}

TEST(Sampler, AMaskOutranksEverythingElse) {
  std::vector<float> logits(70, 50);
  logits[33] = logits[69] = -1e30F;
  TokenMask mask{std::vector<uint32_t>(3)};
  const SamplingParams plain;
  EXPECT_THAT(SampleRow(logits, {.params = &plain, .allowed = &mask}), FailsWith("allows none"));
  mask.Add(33);
  mask.Add(69);
  for (const SamplingParams& params :
       {plain, {.temperature = 1e38F}, {.top_k = 5, .top_p = 0.9F, .logit_bias = {{0, 100}}}}) {
    std::set<TokenId> drawn;
    for (int position = 0; position < 50; ++position) {
      drawn.insert(Sample(logits, params, {.position = position, .allowed = &mask}).token);
    }
    EXPECT_THAT(drawn, ElementsAre(33, 69));
  }
  EXPECT_EQ(Sample(logits, {.temperature = 0}, {.allowed = &mask}).token, 33);
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  const std::vector<float> logits = {std::log(1.0F), std::log(4.0F), std::log(1.0F), std::log(2.0F)};
  const ScoredToken scored = Sample(logits, {.temperature = 0.1F, .logit_bias = {{2, 100}}, .top_logprobs = 9});
  const auto is = [](TokenId token, float p) {
    return testing::FieldsAre(token, testing::FloatNear(std::log(p), 1e-6F));
  };
  EXPECT_EQ(scored.token, 2);
  EXPECT_NEAR(scored.logprob, std::log(0.125), 1e-6);
  EXPECT_THAT(scored.top, ElementsAre(is(1, 0.5F), is(3, 0.25F), is(0, 0.125F), is(2, 0.125F)));
  EXPECT_NEAR(Sample({0, -200}, {}, {.target = 1}).logprob, -200, 1e-4);
}

TEST(Sampler, RefusesSettingsWithoutAMeaning) {
  for (const SamplingParams& params : std::vector<SamplingParams>{{.temperature = -7.1e-17F, .top_p = 0.9F},
                                                                  {.temperature = NAN},
                                                                  {.top_p = -1},
                                                                  {.min_p = NAN},
                                                                  {.repetition_penalty = 0},
                                                                  {.presence_penalty = NAN},
                                                                  {.frequency_penalty = INFINITY},
                                                                  {.logit_bias = {{0, NAN}}}}) {
    std::vector<float> logits = {1, 2};
    EXPECT_THAT(SampleRow(logits, {.params = &params}), FailsWith("a sampling setting"));
  }
}

TEST(Sampler, RefusesWhatIsNotFiniteOrNotAToken) {
  const SamplingParams params = {.logit_bias = {{100, 1}}};
  for (const float wrong : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> logits(101);
    logits.back() = wrong;
    EXPECT_THAT(SampleRow(logits, {.params = &params}), FailsWith("not finite"));
  }
  std::vector<float> logits(100);
  EXPECT_THAT(SampleRow(logits, {.params = &params}), FailsWith("token 100 is outside"));
  EXPECT_THAT(SampleRow(logits, {.params = &params, .target = -1}), FailsWith("token -1 is outside"));
}

}  // namespace
}  // namespace caravan
