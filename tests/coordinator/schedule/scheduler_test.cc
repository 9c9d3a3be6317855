#include "coordinator/schedule/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <vector>

#include "tests/support/status.h"

namespace caravan {
namespace {

using test::FailsWith;
using test::Must;
using testing::Each;
using testing::ElementsAre;

constexpr TokenId kDrawn = 7;
constexpr SchedulerLimits kLimits{
    .vocabulary = 100, .context = 8192, .pages = 256, .slots = 16, .max_waiting = 2, .stages = 2, .step_tokens = 512};

Request Ask(int prompt_tokens, int max_new_tokens) { return {std::vector<TokenId>(prompt_tokens, 1), max_new_tokens}; }

StepResult Answer(const Step& step) {
  StepResult result{step.epoch, step.id};
  if (step.depth > 0) return result;
  for (const Segment& segment : step.segments) {
    SegmentResult& out = result.segments.emplace_back();
    for (const TokenId target : segment.targets) out.scored.push_back({target});
    if (segment.sample) out.sampled.push_back({kDrawn});
  }
  return result;
}

// A scheduler whose steps end when the test says so.
struct Pipeline {
  explicit Pipeline(const SchedulerLimits& limits) : scheduler(limits) { scheduler.Resume(); }

  RequestId Submit(Request request) { return Must(scheduler.Submit(std::move(request))); }

  void Advance() {
    Commands commands = scheduler.Advance();
    scheduler.CheckInvariants();
    flights.insert(flights.end(), commands.steps.begin(), commands.steps.end());
    stops += static_cast<int>(commands.stops.size());
    for (Notice& notice : commands.notices) {
      tokens[notice.request] += static_cast<int>(notice.update.tokens.size());
      if (notice.last()) ended[notice.request] = std::move(notice.update);
    }
  }

  void EndSteps(int count) {
    for (Advance(); count > 0 && !flights.empty(); --count, Advance()) {
      EXPECT_OK(scheduler.Absorb(Answer(flights.front())));
      flights.pop_front();
    }
  }

  void Die(int stage) {
    flights.clear();
    scheduler.Interrupt(Loss{});
    scheduler.Interrupt({stage, Fault{Fault::Kind::kDeath, stage, "worker a has exited"}});
    scheduler.Resume();
    Advance();
  }

  // Whether the next step computes this token.
  bool NextHas(RequestId id, int position) const {
    return std::ranges::any_of(flights.front().segments, [&](const Segment& segment) {
      return segment.sequence == id && position >= segment.position &&
             position < segment.position + std::ssize(segment.tokens);
    });
  }

  std::vector<int> Sizes() const {
    std::vector<int> sizes;
    sizes.reserve(flights.size());
    for (const Step& step : flights) sizes.push_back(step.TokenCount());
    return sizes;
  }

  Scheduler scheduler;
  std::deque<Step> flights;
  std::map<RequestId, int> tokens;
  std::map<RequestId, Update> ended;
  int stops = 0;
};

SchedulerLimits WithStages(int stages) {
  SchedulerLimits limits = kLimits;
  limits.stages = stages;
  return limits;
}

TEST(Scheduler, OneStageTakesWholeChunksOneAtATime) {
  Pipeline pipeline(WithStages(1));
  pipeline.Submit(Ask(4096, 1));
  pipeline.Advance();
  EXPECT_THAT(pipeline.Sizes(), ElementsAre(512));
}

TEST(Scheduler, ChunksOfOnePromptFollowEachOtherDownThePipeline) {
  Pipeline pipeline(kLimits);
  pipeline.Submit(Ask(4096, 1));
  pipeline.Advance();
  EXPECT_THAT(pipeline.Sizes(), testing::AllOf(testing::SizeIs(3), Each(testing::Lt(kLimits.step_tokens))));
}

TEST(Scheduler, StreamsSpreadEvenlyOverTheStages) {
  for (const auto& [streams, sizes] :
       std::map<int, std::vector<int>>{{16, {4, 4, 4, 4}}, {5, {2, 1, 1, 1}}, {2, {1, 1}}}) {
    Pipeline pipeline(WithStages(4));
    for (int i = 0; i < streams; ++i) pipeline.Submit(Ask(1 + i, 100));
    pipeline.EndSteps(40);
    EXPECT_THAT(pipeline.Sizes(), testing::UnorderedElementsAreArray(sizes));
  }
}

TEST(Scheduler, AStreamGetsATokenOnEveryPassWhileALongPromptIsRead) {
  Pipeline pipeline(kLimits);
  const RequestId stream = pipeline.Submit(Ask(4, 100));
  pipeline.EndSteps(2);
  const RequestId reader = pipeline.Submit(Ask(8000, 1));
  while (!pipeline.ended.contains(reader)) {
    const int before = pipeline.tokens[stream];
    pipeline.EndSteps(kLimits.stages);
    ASSERT_GT(pipeline.tokens[stream], before);
  }
  EXPECT_LE(pipeline.tokens[stream], 20);
}

TEST(Scheduler, AShortPromptOvertakesALongOneWithoutStoppingIt) {
  Pipeline pipeline(WithStages(1));
  pipeline.Submit(Ask(8000, 1));
  const RequestId question = pipeline.Submit(Ask(400, 1));
  pipeline.Advance();
  ASSERT_EQ(pipeline.flights.front().segments.size(), 2);
  EXPECT_EQ(pipeline.flights.front().segments[1].tokens.size(), 256);
  pipeline.EndSteps(2);
  EXPECT_TRUE(pipeline.ended.contains(question));
}

TEST(Scheduler, CancelDuringPrefillFreesItsPages) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(Ask(4096, 10));
  pipeline.EndSteps(1);
  pipeline.scheduler.Cancel(id);
  EXPECT_EQ(pipeline.scheduler.free_pages(), kLimits.pages);
  pipeline.EndSteps(3);
  EXPECT_TRUE(pipeline.flights.empty());
  EXPECT_FALSE(pipeline.ended.contains(id));
}

TEST(Scheduler, OutputEndsWhereTheContextDoes) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(Ask(kLimits.context - 3, std::numeric_limits<int>::max()));
  pipeline.EndSteps(100);
  EXPECT_EQ(pipeline.tokens[id], 3);
  EXPECT_EQ(pipeline.ended[id].finish, FinishReason::kLength);
}

TEST(Scheduler, ARequestForNothingEndsWithoutAStep) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(Ask(kLimits.context, 0));
  pipeline.Advance();
  EXPECT_TRUE(pipeline.flights.empty());
  EXPECT_EQ(pipeline.ended[id].finish, FinishReason::kLength);
}

TEST(Scheduler, RefusesRequestsThatCanNeverRun) {
  Scheduler scheduler(kLimits);
  EXPECT_THAT(scheduler.Submit(Ask(0, 1)), FailsWith("no tokens"));
  EXPECT_THAT(scheduler.Submit(Ask(1, -1)), FailsWith("max_tokens is -1"));
  EXPECT_THAT(scheduler.Submit(Ask(8192, 1)), FailsWith("8192 tokens, which leaves no room in the context of 8192"));
  EXPECT_THAT(scheduler.Submit(Request{{1, 100}, 1}), FailsWith("token 100"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.logit_bias = {{-1, 0}}}}), FailsWith("logit_bias has token -1"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.temperature = std::numeric_limits<float>::quiet_NaN()}}),
              FailsWith("temperature"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.top_logprobs = 101}}), FailsWith("top_logprobs is 101"));
}

TEST(Scheduler, TheQueueIsBounded) {
  Pipeline pipeline(kLimits);
  RequestId last = 0;
  for (int i = 0; i < kLimits.slots + kLimits.max_waiting; ++i) last = pipeline.Submit(Ask(1, 10));
  EXPECT_EQ(pipeline.scheduler.Submit(Ask(1, 10)).status().code(), StatusCode::kResourceExhausted);
  pipeline.scheduler.Cancel(last);
  EXPECT_OK(pipeline.scheduler.Submit(Ask(1, 10)));
}

TEST(Scheduler, AFailedSegmentEndsItsRequestAlone) {
  Pipeline pipeline(kLimits);
  const RequestId failing = pipeline.Submit(Ask(2, 3));
  const RequestId other = pipeline.Submit(Ask(3, 3));
  pipeline.Advance();
  StepResult result = Answer(pipeline.flights.front());
  result.segments.at(0) = {.status = Invalid("the logits are not finite")};
  ASSERT_OK(pipeline.scheduler.Absorb(result));
  pipeline.flights.pop_front();
  pipeline.EndSteps(10);
  EXPECT_THAT(pipeline.ended[failing].status, FailsWith("not finite"));
  EXPECT_EQ(pipeline.tokens[other], 3);
}

TEST(Scheduler, RefusesResultsThatTheStepDidNotAskFor) {
  Pipeline pipeline(kLimits);
  pipeline.Submit(Ask(2, 3));
  pipeline.Advance();
  std::vector<StepResult> wrong(6, Answer(pipeline.flights.front()));
  ++wrong[0].id;
  wrong[1].segments.clear();
  wrong[2].segments[0].sampled.clear();
  wrong[3].segments[0].sampled[0].token = kLimits.vocabulary;
  wrong[4].segments[0].sampled[0].top = {{-1, 0}};
  wrong[5].missed = {0};
  for (const StepResult& result : wrong) EXPECT_THAT(pipeline.scheduler.Absorb(result), FailsWith("step"));
  EXPECT_OK(pipeline.scheduler.Absorb(Answer(pipeline.flights.front())));
}

TEST(Scheduler, FailAllEndsRunningAndWaitingRequests) {
  Pipeline pipeline(kLimits);
  for (int i = 0; i < kLimits.slots + 1; ++i) pipeline.Submit(Ask(1, 10));
  pipeline.Advance();
  pipeline.scheduler.FailAll(Invalid("stopping"));
  pipeline.EndSteps(10);
  EXPECT_EQ(pipeline.ended.size(), kLimits.slots + 1);
  EXPECT_THAT(pipeline.tokens, Each(testing::Pair(testing::_, 0)));
  EXPECT_EQ(pipeline.scheduler.free_pages(), kLimits.pages);
}

TEST(Scheduler, ARequestThatKeepsKillingAWorkerOrFailingStepsIsFailedAlone) {
  for (const bool kills : {true, false}) {
    for (const int fatal : {0, 700, 1010}) {
      Pipeline pipeline(kLimits);
      for (int i = 0; i < 5; ++i) pipeline.Submit(Ask(100, 100));
      const RequestId poison = pipeline.Submit(Ask(1000, 100));
      int faults = 0;
      for (pipeline.Advance(); !pipeline.flights.empty(); pipeline.Advance()) {
        const Step& step = pipeline.flights.front();
        if (!pipeline.NextHas(poison, fatal)) {
          pipeline.EndSteps(1);
        } else if (++faults; kills) {
          pipeline.Die(1);
        } else {
          ASSERT_OK(pipeline.scheduler.Absorb({step.epoch, step.id, {}, {}, Invalid("worker a has no memory")}));
          pipeline.flights.pop_front();
        }
      }
      EXPECT_EQ(faults, 5);
      EXPECT_THAT(pipeline.ended[poison].status, FailsWith("each of the 3 times that it ran alone"));
      EXPECT_THAT(pipeline.ended[poison].status, FailsWith("worker a has"));
      for (RequestId id = 1; id < poison; ++id) EXPECT_EQ(pipeline.tokens[id], 100);
    }
  }
}

TEST(Scheduler, DeathsAtAnySteadyPaceFailNobody) {
  for (const int streams : {1, 16}) {
    for (int pace = 0; pace < 100; pace += 1 + pace / 4) {
      Pipeline pipeline(WithStages(1));
      for (int i = 0; i < streams; ++i) pipeline.Submit(Ask(40, 30));
      for (int death = 0; death < 12; ++death) {
        pipeline.EndSteps(pace);
        pipeline.Die(0);
      }
      pipeline.EndSteps(1000);
      ASSERT_EQ(pipeline.tokens.size(), streams);
      EXPECT_THAT(pipeline.tokens, Each(testing::Pair(testing::_, 30))) << pace;
    }
  }
}

class Loop : public testing::Test {
 protected:
  static SchedulerLimits Limits() {
    SchedulerLimits limits = WithStages(1);
    limits.gpu_loop = true;
    return limits;
  }

  Loop() { pipeline_.EndSteps(1); }

  Status Draw(size_t count) {
    const Step& step = pipeline_.flights.front();
    Status status = pipeline_.scheduler.Absorb(LoopTokens{step.epoch, step.id, {count, ScoredToken{kDrawn}}});
    pipeline_.Advance();
    return status;
  }

  Pipeline pipeline_{Limits()};
  RequestId id_ = pipeline_.Submit({.prompt = {1, 2, 3}, .max_new_tokens = 5000, .stop_tokens = {9}});
};

TEST_F(Loop, ALoneStreamGetsAllItsPagesAndItsTokensAsTheyCome) {
  const Segment segment = pipeline_.flights.front().segments.at(0);
  EXPECT_EQ(segment.loop, 4998);
  EXPECT_EQ(segment.pages.size(), 5002 / kPageTokens + 1);
  EXPECT_THAT(segment.end_tokens, ElementsAre(9));
  EXPECT_OK(Draw(100));
  EXPECT_EQ(pipeline_.tokens[id_], 101);
  EXPECT_THAT(Draw(4900), FailsWith("did not ask"));
  EXPECT_EQ(pipeline_.stops, 0);
  EXPECT_OK(Draw(4899));
  EXPECT_EQ(pipeline_.ended[id_].finish, FinishReason::kLength);
}

TEST_F(Loop, ANewRequestStopsItAndGetsThePagesThatItDidNotUse) {
  EXPECT_OK(Draw(10));
  pipeline_.Submit(Ask(10, 5));
  EXPECT_OK(Draw(1));
  EXPECT_OK(Draw(1));
  EXPECT_EQ(pipeline_.stops, 1);
  pipeline_.EndSteps(1);
  EXPECT_EQ(pipeline_.flights.front().segments.size(), 2);
  EXPECT_EQ(pipeline_.scheduler.free_pages(), kLimits.pages - 2);
}

TEST_F(Loop, ACancelStopsIt) {
  pipeline_.scheduler.Cancel(id_);
  EXPECT_OK(Draw(1));
  EXPECT_EQ(pipeline_.stops, 1);
  EXPECT_EQ(pipeline_.tokens[id_], 1);
}

}  // namespace
}  // namespace caravan
