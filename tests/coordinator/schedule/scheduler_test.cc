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

using namespace coordinator;
using namespace proto;
using namespace schedule;

using test::FailsWith;
using test::Must;
using testing::Each;
using testing::ElementsAre;

constexpr TokenId kSampled = 7;
constexpr SchedulerLimits kLimits{
    .vocabulary = 100, .context = 8192, .pages = 256, .slots = 16, .max_waiting = 2, .stages = 2, .step_tokens = 512};

Request MakeRequest(int prompt_tokens, int max_new_tokens) {
  return {std::vector<TokenId>(prompt_tokens, 1), max_new_tokens};
}

StepResult ResultOf(const Step& step) {
  StepResult result{step.epoch, step.id};
  if (step.depth > 0) return result;
  for (const Segment& segment : step.segments) {
    SegmentResult& out = result.segments.emplace_back();
    for (const TokenId target : segment.targets) out.scored.push_back({target});
    if (segment.sample) out.sampled.push_back({kSampled});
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
    in_flight.insert(in_flight.end(), commands.steps.begin(), commands.steps.end());
    stops += static_cast<int>(commands.stops.size());
    for (Notice& notice : commands.notices) {
      tokens[notice.request] += static_cast<int>(notice.update.tokens.size());
      if (notice.last()) ended[notice.request] = std::move(notice.update);
    }
  }

  void EndSteps(int count) {
    for (Advance(); count > 0 && !in_flight.empty(); --count, Advance()) {
      EXPECT_OK(scheduler.OnResult(ResultOf(in_flight.front())));
      in_flight.pop_front();
    }
  }

  void KillWorker(int stage) {
    in_flight.clear();
    scheduler.Interrupt(Loss{});
    scheduler.Interrupt({stage, Fault{Fault::Kind::kDeath, stage, "worker a has exited"}});
    scheduler.Resume();
    Advance();
  }

  // Returns whether the oldest in-oldest step computes this token.
  bool NextHas(RequestId id, int position) const {
    return std::ranges::any_of(in_flight.front().segments, [&](const Segment& segment) {
      return segment.sequence == id && position >= segment.position &&
             position < segment.position + std::ssize(segment.tokens);
    });
  }

  std::vector<int> StepSizes() const {
    std::vector<int> sizes;
    sizes.reserve(in_flight.size());
    for (const Step& step : in_flight) sizes.push_back(step.TokenCount());
    return sizes;
  }

  Scheduler scheduler;
  std::deque<Step> in_flight;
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
  pipeline.Submit(MakeRequest(4096, 1));
  pipeline.Advance();
  EXPECT_THAT(pipeline.StepSizes(), ElementsAre(512));
}

TEST(Scheduler, ChunksOfOnePromptFollowEachOtherDownThePipeline) {
  Pipeline pipeline(kLimits);
  pipeline.Submit(MakeRequest(4096, 1));
  pipeline.Advance();
  EXPECT_THAT(pipeline.StepSizes(), testing::AllOf(testing::SizeIs(3), Each(testing::Lt(kLimits.step_tokens))));
}

TEST(Scheduler, DecodesSpreadEvenlyOverTheStages) {
  for (const auto& [num_decodes, sizes] :
       std::map<int, std::vector<int>>{{16, {4, 4, 4, 4}}, {5, {2, 1, 1, 1}}, {2, {1, 1}}}) {
    Pipeline pipeline(WithStages(4));
    for (int i = 0; i < num_decodes; ++i) pipeline.Submit(MakeRequest(1 + i, 100));
    pipeline.EndSteps(40);
    EXPECT_THAT(pipeline.StepSizes(), testing::UnorderedElementsAreArray(sizes));
  }
}

TEST(Scheduler, ADecodeGetsATokenOnEveryPassDuringALongPrefill) {
  Pipeline pipeline(kLimits);
  const RequestId decode = pipeline.Submit(MakeRequest(4, 100));
  pipeline.EndSteps(2);
  const RequestId prefill = pipeline.Submit(MakeRequest(8000, 1));
  while (!pipeline.ended.contains(prefill)) {
    const int before = pipeline.tokens[decode];
    pipeline.EndSteps(kLimits.stages);
    ASSERT_GT(pipeline.tokens[decode], before);
  }
  EXPECT_LE(pipeline.tokens[decode], 20);
}

TEST(Scheduler, AShortPromptOvertakesALongOneWithoutStoppingIt) {
  Pipeline pipeline(WithStages(1));
  pipeline.Submit(MakeRequest(8000, 1));
  const RequestId question = pipeline.Submit(MakeRequest(400, 1));
  pipeline.Advance();
  ASSERT_EQ(pipeline.in_flight.front().segments.size(), 2);
  EXPECT_EQ(pipeline.in_flight.front().segments[1].tokens.size(), 256);
  pipeline.EndSteps(2);
  EXPECT_TRUE(pipeline.ended.contains(question));
}

TEST(Scheduler, CancelDuringPrefillFreesItsPages) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(MakeRequest(4096, 10));
  pipeline.EndSteps(1);
  pipeline.scheduler.Cancel(id);
  EXPECT_EQ(pipeline.scheduler.free_pages(), kLimits.pages);
  pipeline.EndSteps(3);
  EXPECT_TRUE(pipeline.in_flight.empty());
  EXPECT_FALSE(pipeline.ended.contains(id));
}

TEST(Scheduler, OutputEndsWhereTheContextDoes) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(MakeRequest(kLimits.context - 3, std::numeric_limits<int>::max()));
  pipeline.EndSteps(100);
  EXPECT_EQ(pipeline.tokens[id], 3);
  EXPECT_EQ(pipeline.ended[id].finish, FinishReason::kLength);
}

TEST(Scheduler, ARequestForNothingEndsWithoutAStep) {
  Pipeline pipeline(kLimits);
  const RequestId id = pipeline.Submit(MakeRequest(kLimits.context, 0));
  pipeline.Advance();
  EXPECT_TRUE(pipeline.in_flight.empty());
  EXPECT_EQ(pipeline.ended[id].finish, FinishReason::kLength);
}

TEST(Scheduler, RefusesRequestsThatCanNeverRun) {
  Scheduler scheduler(kLimits);
  EXPECT_THAT(scheduler.Submit(MakeRequest(0, 1)), FailsWith("no tokens"));
  EXPECT_THAT(scheduler.Submit(MakeRequest(1, -1)), FailsWith("max_tokens is -1"));
  EXPECT_THAT(scheduler.Submit(MakeRequest(8192, 1)),
              FailsWith("8192 tokens, which leaves no room in the context of 8192"));
  EXPECT_THAT(scheduler.Submit(Request{{1, 100}, 1}), FailsWith("token 100"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.logit_bias = {{-1, 0}}}}), FailsWith("logit_bias has token -1"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.temperature = std::numeric_limits<float>::quiet_NaN()}}),
              FailsWith("temperature"));
  EXPECT_THAT(scheduler.Submit(Request{{1}, 1, {.top_logprobs = 101}}), FailsWith("top_logprobs is 101"));
}

TEST(Scheduler, TheQueueIsBounded) {
  Pipeline pipeline(kLimits);
  RequestId last = 0;
  for (int i = 0; i < kLimits.slots + kLimits.max_waiting; ++i) last = pipeline.Submit(MakeRequest(1, 10));
  EXPECT_EQ(pipeline.scheduler.Submit(MakeRequest(1, 10)).status().code(), StatusCode::kResourceExhausted);
  pipeline.scheduler.Cancel(last);
  EXPECT_OK(pipeline.scheduler.Submit(MakeRequest(1, 10)));
}

TEST(Scheduler, AFailedSegmentEndsItsRequestAlone) {
  Pipeline pipeline(kLimits);
  const RequestId failing = pipeline.Submit(MakeRequest(2, 3));
  const RequestId other = pipeline.Submit(MakeRequest(3, 3));
  pipeline.Advance();
  StepResult result = ResultOf(pipeline.in_flight.front());
  result.segments.at(0) = {.status = Invalid("the logits are not finite")};
  ASSERT_OK(pipeline.scheduler.OnResult(result));
  pipeline.in_flight.pop_front();
  pipeline.EndSteps(10);
  EXPECT_THAT(pipeline.ended[failing].status, FailsWith("not finite"));
  EXPECT_EQ(pipeline.tokens[other], 3);
}

TEST(Scheduler, RefusesResultsThatTheStepDidNotAskFor) {
  Pipeline pipeline(kLimits);
  pipeline.Submit(MakeRequest(2, 3));
  pipeline.Advance();
  std::vector<StepResult> wrong(6, ResultOf(pipeline.in_flight.front()));
  ++wrong[0].id;
  wrong[1].segments.clear();
  wrong[2].segments[0].sampled.clear();
  wrong[3].segments[0].sampled[0].token = kLimits.vocabulary;
  wrong[4].segments[0].sampled[0].top = {{-1, 0}};
  wrong[5].missed = {0};
  for (const StepResult& result : wrong) EXPECT_THAT(pipeline.scheduler.OnResult(result), FailsWith("step"));
  EXPECT_OK(pipeline.scheduler.OnResult(ResultOf(pipeline.in_flight.front())));
}

TEST(Scheduler, FailAllEndsRunningAndWaitingRequests) {
  Pipeline pipeline(kLimits);
  for (int i = 0; i < kLimits.slots + 1; ++i) pipeline.Submit(MakeRequest(1, 10));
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
      for (int i = 0; i < 5; ++i) pipeline.Submit(MakeRequest(100, 100));
      const RequestId poison = pipeline.Submit(MakeRequest(1000, 100));
      int faults = 0;
      for (pipeline.Advance(); !pipeline.in_flight.empty(); pipeline.Advance()) {
        const Step& step = pipeline.in_flight.front();
        if (!pipeline.NextHas(poison, fatal)) {
          pipeline.EndSteps(1);
        } else if (++faults; kills) {
          pipeline.KillWorker(1);
        } else {
          ASSERT_OK(pipeline.scheduler.OnResult({step.epoch, step.id, {}, {}, Invalid("worker a has no memory")}));
          pipeline.in_flight.pop_front();
        }
      }
      EXPECT_EQ(faults, 5);
      EXPECT_THAT(pipeline.ended[poison].status, FailsWith("each of the 3 times that it ran alone"));
      EXPECT_THAT(pipeline.ended[poison].status, FailsWith("worker a has"));
      for (RequestId id = 1; id < poison; ++id) EXPECT_EQ(pipeline.tokens[id], 100);
    }
  }
}

TEST(Scheduler, WorkerDeathsAtAnySteadyRateFailNoRequest) {
  for (const int num_decodes : {1, 16}) {
    for (int interval = 0; interval < 100; interval += 1 + interval / 4) {
      Pipeline pipeline(WithStages(1));
      for (int i = 0; i < num_decodes; ++i) pipeline.Submit(MakeRequest(40, 30));
      for (int death = 0; death < 12; ++death) {
        pipeline.EndSteps(interval);
        pipeline.KillWorker(0);
      }
      pipeline.EndSteps(1000);
      ASSERT_EQ(pipeline.tokens.size(), num_decodes);
      EXPECT_THAT(pipeline.tokens, Each(testing::Pair(testing::_, 30))) << interval;
    }
  }
}

class DecodeLoop : public testing::Test {
 protected:
  static SchedulerLimits Limits() {
    SchedulerLimits limits = WithStages(1);
    limits.gpu_loop = true;
    return limits;
  }

  DecodeLoop() { pipeline_.EndSteps(1); }

  Status Sample(size_t count) {
    const Step& step = pipeline_.in_flight.front();
    Status status = pipeline_.scheduler.OnResult(LoopTokens{step.epoch, step.id, {count, ScoredToken{kSampled}}});
    pipeline_.Advance();
    return status;
  }

  Pipeline pipeline_{Limits()};
  RequestId id_ = pipeline_.Submit({.prompt = {1, 2, 3}, .max_new_tokens = 5000, .stop_tokens = {9}});
};

TEST_F(DecodeLoop, ALoneDecodeGetsAllItsPagesAndItsTokensAsTheyCome) {
  const Segment segment = pipeline_.in_flight.front().segments.at(0);
  EXPECT_EQ(segment.loop, 4998);
  EXPECT_EQ(segment.pages.size(), 5002 / kPageTokens + 1);
  EXPECT_THAT(segment.end_tokens, ElementsAre(9));
  EXPECT_OK(Sample(100));
  EXPECT_EQ(pipeline_.tokens[id_], 101);
  EXPECT_THAT(Sample(4900), FailsWith("did not ask"));
  EXPECT_EQ(pipeline_.stops, 0);
  EXPECT_OK(Sample(4899));
  EXPECT_EQ(pipeline_.ended[id_].finish, FinishReason::kLength);
}

TEST_F(DecodeLoop, ANewRequestStopsItAndGetsThePagesThatItDidNotUse) {
  EXPECT_OK(Sample(10));
  pipeline_.Submit(MakeRequest(10, 5));
  EXPECT_OK(Sample(1));
  EXPECT_OK(Sample(1));
  EXPECT_EQ(pipeline_.stops, 1);
  pipeline_.EndSteps(1);
  EXPECT_EQ(pipeline_.in_flight.front().segments.size(), 2);
  EXPECT_EQ(pipeline_.scheduler.free_pages(), kLimits.pages - 2);
}

TEST_F(DecodeLoop, ACancelStopsIt) {
  pipeline_.scheduler.Cancel(id_);
  EXPECT_OK(Sample(1));
  EXPECT_EQ(pipeline_.stops, 1);
  EXPECT_EQ(pipeline_.tokens[id_], 1);
}

}  // namespace
}  // namespace caravan
