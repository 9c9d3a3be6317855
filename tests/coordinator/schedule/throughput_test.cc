// Throughput and latency on a simulated clock, for machines whose step times the scheduler has to learn.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/coordinator/schedule/timed_cluster.h"

namespace caravan {
namespace {

using namespace coordinator;
using namespace schedule;

using test::RandomTokens;
using test::TimedCluster;

constexpr SchedulerLimits kLimits{.vocabulary = test::kFakeVocabulary,
                                  .context = 8192,
                                  .pages = 256,
                                  .slots = 32,
                                  .max_waiting = 2,
                                  .stages = 2,
                                  .step_tokens = 512,
                                  .spare_slots = 3};

// A dense model is memory-bound for a few tokens, and compute-bound for many.
double Dense(const StepFeatures& step) { return std::hypot(0.01, 0.001 * step.tokens) + 1e-7 * step.attention_pairs; }

// In this mixture of experts, each token reads 8 of 384 experts.
double Routed(const StepFeatures& step) {
  return 0.03 + 0.002 * step.tokens + 1 - std::pow(1 - 8.0 / 384, step.tokens) + 1e-6 * step.attention_pairs;
}

double Proportional(const StepFeatures& step) { return 0.01 * step.tokens; }

SchedulerLimits With(int stages, bool speculation = false, bool recurrent = false) {
  SchedulerLimits limits = kLimits;
  limits.stages = stages;
  limits.speculation = speculation;
  limits.recurrent = recurrent;
  return limits;
}

// `surprise` is the share of tokens that do not follow from the one before.
Request DecodeRequest(float surprise, int tokens = 400) {
  Request request{{0}, tokens, {.temperature = surprise}};
  while (request.prompt.size() < 40) request.prompt.push_back(test::Successor(request.prompt.back()));
  return request;
}

// Returns the seconds that `count` concurrent requests take, after a warm-up request has measured some step times.
double Time(auto&& cluster, Request request, int count = 1) {
  cluster.Generate({RandomTokens(300), 8});
  const double start = cluster.now;
  std::vector<RequestId> ids;
  for (; count > 0; --count, ++request.sampling.seed) ids.push_back(cluster.Submit(request));
  for (const RequestId id : ids) cluster.Await(id);
  return cluster.now - start;
}

// Every stage has the same cost, so s stages are a model s times as deep.
TEST(ChunkedPrefill, ALongPromptKeepsEveryStageBusy) {
  const Request prompt{RandomTokens(4096), 1};
  const double alone = Time(TimedCluster(With(1), Dense), prompt);
  EXPECT_GT(2 * alone / Time(TimedCluster(With(2), Dense), prompt), 1.85);
  EXPECT_GT(4 * alone / Time(TimedCluster(With(4), Dense), prompt), 3.6);
}

TEST(ChunkedPrefill, ChunksStayLargeWhereSmallOnesReadAllTheExpertsAgain) {
  const Request prompt{RandomTokens(4096), 1};
  EXPECT_GT(2 * Time(TimedCluster(With(1), Routed), prompt) / Time(TimedCluster(With(2), Routed), prompt), 1.6);
}

TEST(Pipelining, TwiceTheDecodesOnTwiceTheStagesKeepThemBothBusy) {
  const Request request{RandomTokens(4), 60};
  EXPECT_LT(Time(TimedCluster(With(2), Routed), request, 32),
            2 / 0.95 * Time(TimedCluster(With(1), Routed), request, 16));
}

TEST(ChunkedPrefill, InterTokenLatencyStaysUnderTheBoundDuringALongPrefill) {
  for (const auto& [cost, gap] : {std::pair{&Dense, 300}, {&Routed, 2000}}) {
    for (const int stages : {1, 3}) {
      SchedulerLimits limits = With(stages);
      limits.max_token_gap = std::chrono::milliseconds(gap);
      TimedCluster cluster(limits, cost);
      const RequestId decode = cluster.Submit({RandomTokens(4), 4000});
      cluster.EndSteps(4);
      cluster.Generate({RandomTokens(4000, 1), 1});
      const std::vector<double>& times = cluster.responses[decode].times;
      double longest = 0;
      for (size_t i = 1; i < times.size(); ++i) longest = std::max(longest, times[i] - times[i - 1]);
      EXPECT_LT(longest, gap / 1000.0) << stages;
      EXPECT_GT(cluster.now / static_cast<double>(times.size()), gap / 2000.0) << "the chunks are needlessly small";
    }
  }
}

TEST(ChunkedPrefill, PrefillProceedsEvenIfTheBoundCannotBeKept) {
  SchedulerLimits limits = With(2);
  limits.max_token_gap = std::chrono::milliseconds(1);
  TimedCluster cluster(limits, Dense);
  const RequestId decode = cluster.Submit({RandomTokens(4), 300});
  cluster.EndSteps(4);
  cluster.Generate({RandomTokens(200, 1), 1});
  EXPECT_FALSE(cluster.responses[decode].ended);
}

double Speedup(int stages, bool recurrent, const TimedCluster::Cost& cost, const Request& request, int count = 1) {
  return Time(TimedCluster(With(stages, false, recurrent), cost), request, count) /
         Time(TimedCluster(With(stages, true, recurrent), cost), request, count);
}

TEST(Speculation, RepeatedTextIsMuchFaster) {
  for (const bool recurrent : {false, true}) {
    EXPECT_GT(Speedup(1, recurrent, Dense, DecodeRequest(0.02F)), 3);
    EXPECT_GT(Speedup(2, recurrent, Dense, DecodeRequest(0.02F)), 3);
  }
}

TEST(Speculation, IdleStagesVerifyDraftsEvenWhereAWindowSavesNothing) {
  EXPECT_GT(Speedup(3, false, Proportional, DecodeRequest(0.02F)), 2);
}

TEST(Speculation, BacksOffWhereItDoesNotPay) {
  for (const bool recurrent : {false, true}) {
    for (const int stages : {1, 2}) {
      EXPECT_GT(Speedup(stages, recurrent, Routed, DecodeRequest(1)), 0.99);
      EXPECT_GT(Speedup(stages, recurrent, Routed, DecodeRequest(0.4F)), 0.98);
      EXPECT_GT(Speedup(stages, recurrent, Proportional, DecodeRequest(0.2F)), 0.97);
    }
    EXPECT_GT(Speedup(2, recurrent, Routed, DecodeRequest(0.3F, 60), 16), 0.97);
  }
}

TEST(Speculation, TheDraftModelHelpsWhileItIsRightAndBacksOffWhileItIsWrong) {
  SchedulerLimits limits = With(2, true);
  limits.draft_model = true;
  for (const bool right : {true, false}) {
    TimedCluster cluster(limits, Dense);
    cluster.draft_model = [&](Request request) {
      if (!right) ++request.sampling.seed;
      std::vector<TokenId> tokens;
      for (const ScoredToken& scored : test::Expected(request, limits).tokens) tokens.push_back(scored.token);
      return tokens;
    };
    const double speedup =
        Time(TimedCluster(With(2), Dense), DecodeRequest(1, 600)) / Time(cluster, DecodeRequest(1, 600));
    EXPECT_GT(speedup, right ? 4 : 0.97);
    EXPECT_LT(cluster.draft_requests, 120);
  }
}

}  // namespace
}  // namespace caravan
