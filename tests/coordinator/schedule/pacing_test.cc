// Speeds on the fake clock, for machines whose step times the scheduler has to learn.
#include <gtest/gtest.h>

#include <cmath>

#include "coordinator/schedule/draft/text_drafter.h"
#include "tests/coordinator/schedule/timed_cluster.h"

namespace caravan {
namespace {

using test::Noise;
using test::TimedCluster;

constexpr SchedulerLimits kLimits{.vocabulary = test::kFakeVocabulary,
                                  .context = 8192,
                                  .pages = 256,
                                  .slots = 32,
                                  .max_waiting = 2,
                                  .stages = 2,
                                  .step_tokens = 512,
                                  .spare_slots = 3};

// Bound by memory for a few tokens, and by arithmetic for many.
double Dense(const StepLoad& load) { return std::hypot(0.01, 0.001 * load.tokens) + 1e-7 * load.attended; }

// Each token reads 8 of 384 experts.
double Routed(const StepLoad& load) {
  return 0.03 + 0.002 * load.tokens + 1 - std::pow(1 - 8.0 / 384, load.tokens) + 1e-6 * load.attended;
}

double Proportional(const StepLoad& load) { return 0.01 * load.tokens; }

SchedulerLimits With(int stages, bool speculation = false, bool recurrent = false) {
  SchedulerLimits limits = kLimits;
  limits.stages = stages;
  limits.speculation = speculation;
  limits.recurrent = recurrent;
  return limits;
}

// `surprise` is the share of tokens that do not follow from the one before.
Request Writing(float surprise, int tokens = 400) {
  Request request{{0}, tokens, {.temperature = surprise}};
  while (request.prompt.size() < 40) request.prompt.push_back(test::Successor(request.prompt.back()));
  return request;
}

// The seconds for `count` requests at once, after another has shown what steps cost.
double Time(auto&& cluster, Request request, int count = 1) {
  cluster.Ask({Noise(300), 8});
  const double start = cluster.now;
  std::vector<RequestId> ids;
  for (; count > 0; --count, ++request.sampling.seed) ids.push_back(cluster.Submit(request));
  for (const RequestId id : ids) cluster.Await(id);
  return cluster.now - start;
}

// Every stage has the same cost, so s stages are a model s times as deep.
TEST(Pacing, ALongPromptKeepsEveryStageBusy) {
  const Request prompt{Noise(4096), 1};
  const double alone = Time(TimedCluster(With(1), Dense), prompt);
  EXPECT_GT(2 * alone / Time(TimedCluster(With(2), Dense), prompt), 1.85);
  EXPECT_GT(4 * alone / Time(TimedCluster(With(4), Dense), prompt), 3.6);
}

TEST(Pacing, ChunksStayLargeWhereSmallOnesReadAllTheExpertsAgain) {
  const Request prompt{Noise(4096), 1};
  EXPECT_GT(2 * Time(TimedCluster(With(1), Routed), prompt) / Time(TimedCluster(With(2), Routed), prompt), 1.6);
}

TEST(Pacing, TwiceTheStreamsOnTwiceTheStagesKeepThemBothBusy) {
  const Request request{Noise(4), 60};
  EXPECT_LT(Time(TimedCluster(With(2), Routed), request, 32),
            2 / 0.95 * Time(TimedCluster(With(1), Routed), request, 16));
}

TEST(Pacing, AStreamsGapStaysUnderTheBoundWhileALongPromptIsRead) {
  for (const auto& [cost, gap] : {std::pair{&Dense, 300}, {&Routed, 2000}}) {
    for (const int stages : {1, 3}) {
      SchedulerLimits limits = With(stages);
      limits.max_token_gap = std::chrono::milliseconds(gap);
      TimedCluster cluster(limits, cost);
      const RequestId stream = cluster.Submit({Noise(4), 4000});
      cluster.EndSteps(4);
      cluster.Ask({Noise(4000, 1), 1});
      const std::vector<double>& times = cluster.answers[stream].times;
      double longest = 0;
      for (size_t i = 1; i < times.size(); ++i) longest = std::max(longest, times[i] - times[i - 1]);
      EXPECT_LT(longest, gap / 1000.0) << stages;
      EXPECT_GT(cluster.now / static_cast<double>(times.size()), gap / 2000.0) << "the chunks are needlessly small";
    }
  }
}

TEST(Pacing, APromptIsReadEvenIfTheBoundCannotBeKept) {
  SchedulerLimits limits = With(2);
  limits.max_token_gap = std::chrono::milliseconds(1);
  TimedCluster cluster(limits, Dense);
  const RequestId stream = cluster.Submit({Noise(4), 300});
  cluster.EndSteps(4);
  cluster.Ask({Noise(200, 1), 1});
  EXPECT_FALSE(cluster.answers[stream].ended);
}

double Gain(int stages, bool recurrent, const TimedCluster::Cost& cost, const Request& request, int count = 1) {
  return Time(TimedCluster(With(stages, false, recurrent), cost), request, count) /
         Time(TimedCluster(With(stages, true, recurrent), cost), request, count);
}

TEST(Speculation, RepeatedTextIsMuchFaster) {
  for (const bool recurrent : {false, true}) {
    EXPECT_GT(Gain(1, recurrent, Dense, Writing(0.02F)), 3);
    EXPECT_GT(Gain(2, recurrent, Dense, Writing(0.02F)), 3);
  }
}

TEST(Speculation, IdleStagesCheckDraftsEvenWhereAWindowSavesNothing) {
  EXPECT_GT(Gain(3, false, Proportional, Writing(0.02F)), 2);
}

TEST(Speculation, BacksOffWhereItDoesNotPay) {
  for (const bool recurrent : {false, true}) {
    for (const int stages : {1, 2}) {
      EXPECT_GT(Gain(stages, recurrent, Routed, Writing(1)), 0.99);
      EXPECT_GT(Gain(stages, recurrent, Routed, Writing(0.4F)), 0.98);
      EXPECT_GT(Gain(stages, recurrent, Proportional, Writing(0.2F)), 0.97);
    }
    EXPECT_GT(Gain(2, recurrent, Routed, Writing(0.3F, 60), 16), 0.97);
  }
}

TEST(Speculation, TheDraftModelHelpsWhileItIsRightAndRestsWhileItIsWrong) {
  SchedulerLimits limits = With(2, true);
  limits.draft_model = true;
  for (const bool right : {true, false}) {
    TimedCluster cluster(limits, Dense);
    cluster.draft_model = [&](Request ask) {
      if (!right) ++ask.sampling.seed;
      std::vector<TokenId> tokens;
      for (const ScoredToken& scored : test::Expected(ask, limits).tokens) tokens.push_back(scored.token);
      return tokens;
    };
    const double gain = Time(TimedCluster(With(2), Dense), Writing(1, 600)) / Time(cluster, Writing(1, 600));
    EXPECT_GT(gain, right ? 4 : 0.97);
    EXPECT_LT(cluster.draft_asks, 120);
  }
}

TEST(TextDrafter, FollowsTheLongestMatchAndFindsItsPlaceAfterAnEdit) {
  std::vector<TokenId> text{1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 0, 1, 2, 3};
  TextDrafter drafter;
  const auto guess_after = [&](const std::vector<TokenId>& more) {
    text.insert(text.end(), more.begin(), more.end());
    drafter.Follow(text);
    return drafter.Guess(text, 3).tokens;
  };
  EXPECT_EQ(guess_after({}), (std::vector{4, 5, 6}));
  EXPECT_TRUE(guess_after({4, 50}).empty());
  EXPECT_EQ(guess_after({6, 7}), (std::vector{8, 9, 2}));
  EXPECT_EQ(guess_after({60, 61, 60, 61}), (std::vector{60, 61, 60}));
}

}  // namespace
}  // namespace caravan
