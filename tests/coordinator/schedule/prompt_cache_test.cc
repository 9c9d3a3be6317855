#include <gtest/gtest.h>

#include "coordinator/schedule/cache/rounding.h"
#include "tests/coordinator/schedule/timed_cluster.h"

namespace caravan {
namespace {

using namespace coordinator;
using namespace schedule;

using test::FakeStage;
using test::RandomTokens;
using test::TimedCluster;

std::vector<TokenId> Join(std::vector<TokenId> tokens, size_t kept, const std::vector<TokenId>& more) {
  tokens.resize(kept);
  tokens.insert(tokens.end(), more.begin(), more.end());
  return tokens;
}

// The parameter is whether the model has recurrent state.
class PromptCache : public testing::TestWithParam<bool> {
 protected:
  SchedulerLimits limits_{.vocabulary = test::kFakeVocabulary,
                          .context = 2048,
                          .pages = 64,
                          .slots = 4,
                          .max_waiting = 8,
                          .stages = 2,
                          .step_tokens = 128,
                          .recurrent = GetParam(),
                          .spare_slots = 6,
                          .prefix_cache = true};
};

INSTANTIATE_TEST_SUITE_P(, PromptCache, testing::Bool(), [](auto run) { return run.param ? "Recurrent" : "Plain"; });

TEST_P(PromptCache, TheSamePromptComputesOnlyItsLastToken) {
  for (const int size : {2, 64, 65, 300}) {
    TimedCluster cluster(limits_);
    EXPECT_EQ(cluster.Generate({RandomTokens(size), 5}).cached_tokens, 0);
    cluster.computed = 0;
    EXPECT_EQ(cluster.Generate({RandomTokens(size), 1}).cached_tokens, size - 1);
    EXPECT_EQ(cluster.computed, 1);
  }
}

TEST_P(PromptCache, TheNextTurnStartsAfterTheOutputAndAnEditAtTheNearestSnapshot) {
  TimedCluster cluster(limits_);
  const std::vector<TokenId> first =
      cluster.Generate({.prompt = RandomTokens(200), .max_new_tokens = 30, .turn_ends = {90, 195}}).all_tokens;
  EXPECT_EQ(cluster.Generate({Join(first, 230, RandomTokens(50, 1)), 5}).cached_tokens, 229);
  cluster.computed = 0;
  const int cached = cluster.Generate({Join(first, 180, RandomTokens(40, 2)), 1}).cached_tokens;
  EXPECT_EQ(cached, limits_.recurrent ? 90 : 180);
  EXPECT_EQ(cluster.computed, 220 - cached);
  EXPECT_EQ(cluster.Generate({Join(first, 180, RandomTokens(40, 3)), 1}).cached_tokens, 180);
}

TEST_P(PromptCache, ConcurrentRequestsComputeWhatTheyShareOnce) {
  TimedCluster cluster(limits_);
  std::vector<RequestId> ids;
  for (uint64_t seed = 0; seed < 3; ++seed) ids.push_back(cluster.Submit({RandomTokens(500), 1, {.seed = seed}}));
  ids.push_back(cluster.Submit({Join(RandomTokens(500), 333, RandomTokens(10, 1)), 1}));
  for (const RequestId id : ids) cluster.Await(id);
  EXPECT_EQ(cluster.computed, 500 + 1 + 1 + 10);
}

TEST_P(PromptCache, APromptDoesNotWaitForOneThatOnlyEndsLikeIt) {
  TimedCluster cluster(limits_);
  std::vector<TokenId> other = RandomTokens(500);
  ++other[3];
  cluster.Submit({RandomTokens(500), 1});
  cluster.Submit({other, 1});
  cluster.EndSteps(0);
  EXPECT_EQ(cluster.scheduler->running(), 2);
}

TEST_P(PromptCache, AfterALostWorkerSequencesComputeWhatTheyShareOnce) {
  TimedCluster cluster(limits_);
  std::vector<RequestId> ids;
  for (int i = 1; i <= 3; ++i) ids.push_back(cluster.Submit({Join(RandomTokens(500), 500, RandomTokens(10, i)), 40}));
  for (const RequestId id : ids) {
    while (cluster.responses[id].tokens.empty()) cluster.EndSteps(1);
  }
  cluster.LoseSteps(1);
  for (const RequestId id : ids) cluster.Await(id);
  EXPECT_EQ(cluster.computed, 500 + 3 * (10 + 39));
}

TEST_P(PromptCache, WhatACancelledRequestComputedStays) {
  TimedCluster cluster(limits_);
  const RequestId id = cluster.Submit({RandomTokens(1500), 1});
  cluster.EndSteps(2);
  cluster.scheduler->Cancel(id);
  const int computed = cluster.computed;
  cluster.EndSteps(10);
  EXPECT_EQ(cluster.computed, computed);
  EXPECT_EQ(cluster.Generate({RandomTokens(1500), 1}).cached_tokens, computed);
}

TEST_P(PromptCache, ScoringAndASwitchedOffCacheReuseNothing) {
  for (const bool score : {false, true}) {
    limits_.prefix_cache = score;
    TimedCluster cluster(limits_);
    cluster.Generate({RandomTokens(200), 1});
    EXPECT_EQ(cluster.Generate({.prompt = RandomTokens(200), .max_new_tokens = 1, .score_prompt = score}).cached_tokens,
              0);
    EXPECT_EQ(cluster.computed, 400);
  }
}

TEST_P(PromptCache, ARequestCanBypassIt) {
  TimedCluster cluster(limits_);
  for (const bool use_cache : {false, true, false}) {
    EXPECT_EQ(
        cluster.Generate({.prompt = RandomTokens(200), .max_new_tokens = 1, .use_cache = use_cache}).cached_tokens, 0);
  }
  EXPECT_EQ(cluster.scheduler->counters().computed_tokens, 600);
}

TEST_P(PromptCache, TheLeastRecentlyUsedPrefixIsEvictedFirstAndFromItsEnd) {
  TimedCluster cluster(limits_);
  for (const int variant : {0, 1, 0, 2}) cluster.Generate({RandomTokens(24 * kPageTokens, variant), 1});
  EXPECT_EQ(cluster.Generate({RandomTokens(24 * kPageTokens, 0), 1}).cached_tokens, 24 * kPageTokens - 1);
  EXPECT_EQ(cluster.Generate({RandomTokens(24 * kPageTokens, 1), 1}).cached_tokens,
            limits_.recurrent ? 0 : 15 * kPageTokens);
}

TEST_P(PromptCache, ADiskKeepsFullPagesAcrossARestartAndALostWorker) {
  limits_.disk_cache = true;
  TimedCluster cluster(limits_);
  cluster.Generate({RandomTokens(1300), 3});
  cluster.Restart();
  EXPECT_EQ(cluster.Generate({Join(RandomTokens(1300), 1300, RandomTokens(32, 1)), 3}).cached_tokens, 1280);
  EXPECT_EQ(cluster.scheduler->counters().loaded_tokens, 1280);

  const RequestId id = cluster.Submit({RandomTokens(1300, 2), 40});
  while (cluster.responses[id].tokens.size() < 10) cluster.EndSteps(1);
  cluster.LoseSteps(1);
  EXPECT_EQ(cluster.Await(id).cached_tokens, 0);
  EXPECT_EQ(cluster.computed, 1300 + 39 - 1280);
}

TEST_P(PromptCache, AnEntryThatOneWorkerLacksOrFindsDamagedIsAMiss) {
  limits_.disk_cache = true;
  for (const bool lacks : {false, true}) {
    TimedCluster cluster(limits_);
    cluster.Generate({RandomTokens(130), 1});
    const auto intact = cluster.stages[1].disk;
    cluster.Generate({RandomTokens(400), 1});
    auto& disk = cluster.stages[1].disk;
    for (auto& [key, entry] : disk) entry.damaged = !intact.contains(key);
    if (lacks) disk = intact;
    cluster.Restart();
    EXPECT_EQ(cluster.Generate({RandomTokens(400), 5}).cached_tokens, 128);
  }
}

TEST_P(PromptCache, APageThatTheDiskLacksIsSavedWhenItIsNextUsed) {
  limits_.disk_cache = true;
  TimedCluster cluster(limits_);
  cluster.Generate({RandomTokens(400), 1});
  cluster.EndSteps(10);
  cluster.stages[1].disk.clear();
  EXPECT_EQ(cluster.Generate({RandomTokens(400), 1}).cached_tokens, 399);
  cluster.EndSteps(10);
  EXPECT_EQ(cluster.stages[1].disk.size(), 400 / kPageTokens);
}

TEST_P(PromptCache, AReplayTakesNoEntryThatOtherWorkersRoundedButANewRequestDoes) {
  limits_.disk_cache = true;
  TimedCluster cluster(limits_);
  cluster.Generate({RandomTokens(400), 1});
  cluster.EndSteps(10);
  ++cluster.limits.rounding;
  cluster.Restart();
  EXPECT_EQ(cluster.Generate({RandomTokens(400), 1}).cached_tokens, 384);

  cluster.stages[0].disk.clear();
  cluster.Restart();
  const RequestId id = cluster.Submit({RandomTokens(400), 10});
  while (cluster.responses[id].tokens.size() < 5) cluster.EndSteps(1);
  cluster.LoseSteps(1);
  cluster.Await(id);
  EXPECT_EQ(cluster.computed, 409);
}

TEST_P(PromptCache, ABrokenLinkCostsOnlyTheStepsInFlightOrThoseSinceACheckpoint) {
  limits_.checkpoint_tokens = 128;
  for (const bool shares : {false, true}) {
    limits_.prefix_cache = shares;
    TimedCluster cluster(limits_);
    cluster.Generate({RandomTokens(200, 1), 1});
    const RequestId id = cluster.Submit({RandomTokens(1000), 500});
    while (cluster.responses[id].tokens.size() < 400) cluster.EndSteps(1);
    for (int again = 0; again < 3; ++again) {
      cluster.EndSteps(0);
      cluster.LoseSteps();
    }
    cluster.Await(id);
    EXPECT_LE(cluster.computed, 100 + (limits_.recurrent ? limits_.checkpoint_tokens : 0));
    EXPECT_EQ(cluster.scheduler->counters().cached_pages > 0, shares);
    EXPECT_EQ(cluster.Generate({RandomTokens(200, 1), 1}).cached_tokens, shares ? 199 : 0);
  }
}

TEST_P(PromptCache, TheStagesAfterALostOneSkipItsReplayUnlessTheyAreRecurrent) {
  limits_.prefix_cache = false;
  TimedCluster cluster(limits_);
  const RequestId id = cluster.Submit({RandomTokens(1000), 20});
  while (cluster.responses[id].tokens.size() < 10) cluster.EndSteps(1);
  cluster.LoseSteps(0);
  cluster.Await(id);
  EXPECT_EQ(cluster.computed, 1019);
  EXPECT_EQ(cluster.computed_last, limits_.recurrent ? 1019 : 19);
}

TEST_P(PromptCache, ADrainSavesWhatItsSequencesNeedAndTheNewPlanMayHaveFewerPages) {
  limits_.disk_cache = true;
  TimedCluster cluster(limits_);
  std::vector<RequestId> ids;
  for (int i = 0; i < 3; ++i) ids.push_back(cluster.Submit({RandomTokens(12 * kPageTokens, i), 250}));
  while (cluster.responses[ids.back()].tokens.size() < 70) cluster.EndSteps(1);
  for (FakeStage& stage : cluster.stages) stage.disk.clear();
  cluster.limits.pages = 32;
  cluster.ChangePlan();
  int needed = 0;
  for (const RequestId id : ids) {
    const int done = static_cast<int>(cluster.responses[id].tokens.size());
    needed += 250 - done + (limits_.recurrent ? 0 : (done - 1) % kPageTokens);
  }
  for (const RequestId id : ids) cluster.Await(id);
  EXPECT_EQ(cluster.computed, needed);
}

TEST_P(PromptCache, TheDraftModelIsNotUsedForARequestThatBypassesIt) {
  limits_.speculation = limits_.draft_model = true;
  TimedCluster cluster(limits_);
  cluster.draft_model = [](const Request&) { return std::vector<TokenId>(); };
  cluster.Generate({.prompt = RandomTokens(20), .max_new_tokens = 20, .use_cache = false});
  EXPECT_EQ(cluster.draft_requests, 0);
  cluster.Generate({RandomTokens(20), 20});
  EXPECT_GT(cluster.draft_requests, 0);
}

TEST(Rounding, DependsOnWhatComputesEachLayerAndNotOnTheStageBoundaries) {
  const auto of = [](int cut, const std::string& first, const std::string& second) {
    return RoundingOf(std::vector<WorkerArithmetic>{{{.layers = {0, cut}}, first}, {{.layers = {cut, 8}}, second}}, {});
  };
  EXPECT_EQ(of(3, "avx2", "avx2"), of(5, "avx2", "avx2"));
  EXPECT_NE(of(3, "avx2", "avx2"), of(3, "avx512", "avx2"));
  EXPECT_NE(of(3, "avx512", "avx2"), of(5, "avx512", "avx2"));
}

TEST(Rounding, OnGpusDependsOnWhereEachLayersExpertsAre) {
  const auto of = [](const std::set<int>& routed, int cut, int first_expert_layers, int second_expert_layers) {
    const auto on_gpu = [](LayerRange layers, int expert_layers) {
      return WorkerArithmetic{{.layers = layers, .device = DeviceKind::kCuda, .gpu = {.expert_layers = expert_layers}}};
    };
    return RoundingOf(std::vector{on_gpu({0, cut}, first_expert_layers), on_gpu({cut, 6}, second_expert_layers)},
                      routed);
  };
  EXPECT_EQ(of({}, 2, 0, 0), of({}, 4, 0, 0));
  const std::set<int> all_but_the_first{1, 2, 3, 4, 5};
  EXPECT_EQ(of(all_but_the_first, 2, 1, 4), of(all_but_the_first, 4, 3, 2));
  EXPECT_EQ(of(all_but_the_first, 2, 0, 0), of(all_but_the_first, 4, 0, 0));
  EXPECT_NE(of(all_but_the_first, 4, 2, 2), of(all_but_the_first, 4, 3, 2));
  EXPECT_NE(of(all_but_the_first, 2, 1, 1), of(all_but_the_first, 4, 1, 1));
}

}  // namespace
}  // namespace caravan
