// Failures and changes of plan, on fake workers and in fake time.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "tests/coordinator/members/fake_fleet.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace plan;
using namespace proto;

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

// Two such nodes can hold the model, and one cannot.
NodeConfig Node(const std::string& name, Launch launch = Launch::kSsh) {
  return {.name = name, .host = name, .launch = launch, .memory_bytes = 8};
}

NodeConfig External(const std::string& name) { return Node(name, Launch::kExternal); }

class SupervisorTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { StartLogging("test", LogLevel::kError); }
};

TEST_F(SupervisorTest, AKilledWorkerIsRestartedAtOnceAndOnlyItsStageIsLost) {
  FakeFleet fleet({Node("a"), Node("b"), Node("c")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  for (int round = 0; round < 5; ++round) {
    const auto killed = fleet.now;
    fleet.losses.clear();
    fleet.End(fleet.Worker("b"));
    ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
    EXPECT_LT(fleet.now - killed, 2s);
    ASSERT_EQ(fleet.losses.size(), 2);
    EXPECT_THAT(fleet.losses[0].fault.value().message, HasSubstr("node b"));
    EXPECT_EQ(fleet.losses[1].stage, 1);
    fleet.Run(1s);
  }
  EXPECT_EQ(std::tuple(fleet.adoptions, fleet.Worker("a").loads, fleet.Living().size()), std::tuple(1, 1, 3));
}

TEST_F(SupervisorTest, AHangIsNoticedWithinTenSecondsAndTheProcessIsReplaced) {
  FakeFleet fleet({Node("a"), Node("b")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  FakeWorker& sleeper = fleet.Worker("a");
  sleeper.frozen = true;
  ASSERT_TRUE(fleet.RunUntil([&] { return fleet.pauses == 1; }, 9s));
  EXPECT_THAT(fleet.supervisor().lifecycle().error(), FailsWith("node a, while serving: it has been silent for 8 s"));
  EXPECT_TRUE(sleeper.outcome);
  EXPECT_TRUE(fleet.Serves("a-0 b-0"));
}

TEST_F(SupervisorTest, SlowProgressIsNotAFailureButNoneIs) {
  for (const bool stuck : {false, true}) {
    FakeFleet fleet({External("a"), Node("b")}, {.stall = 20s});
    FakeWorker& slow = fleet.Add("a");
    slow.load_ticks = 1000;
    slow.stuck = stuck;
    fleet.Run(200s);
    EXPECT_EQ(fleet.supervisor().lifecycle().state(), stuck ? ClusterState::kStopping : ClusterState::kReady);
    if (!stuck) continue;
    EXPECT_THAT(fleet.supervisor().lifecycle().error(),
                FailsWith("node a, while loading: it has made no progress for 20 s"));
    EXPECT_THAT(slow.outcome.value(), FailsWith("no progress"));
  }
}

TEST_F(SupervisorTest, AWorkerThatWasCutOffComesBackWithItsPages) {
  FakeFleet fleet({External("a"), Node("b")});
  FakeWorker& worker = fleet.Add("a");
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  worker.frozen = true;
  fleet.Run(30s);
  worker.frozen = false;
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  EXPECT_EQ(std::tuple(worker.loads, fleet.adoptions, fleet.losses.size()), std::tuple(1, 1, 0));
}

TEST_F(SupervisorTest, ARestartedWorkerReplacesAStaleProcessButNotALiveOne) {
  FakeFleet fleet({External("a"), Node("b")});
  FakeWorker& first = fleet.Add("a");
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  const FakeWorker& twin = fleet.Add("a", 0);
  fleet.Run(5s);
  EXPECT_THAT(twin.outcome.value(), FailsWith("worker a-0 on node a has already joined"));

  first.frozen = true;
  const FakeWorker& second = fleet.Add("a");
  fleet.Run(5s);
  EXPECT_EQ(&fleet.Worker("a"), &second);
  first.frozen = false;
  fleet.Run(10s);
  EXPECT_THAT(first.outcome.value(), FailsWith("has taken this one's place"));
  EXPECT_EQ(std::tuple(fleet.pauses, fleet.Names()), std::tuple(1, "a-0 b-0"));
}

TEST_F(SupervisorTest, RejectedWorkersAreToldWhatToChangeAndAWrongVersionStopsTheStart) {
  NodeConfig fast = External("a");
  fast.address = "127.0.0.9";
  FakeFleet fleet({fast, Node("b")});
  const FakeWorker& stranger = fleet.Add("c");
  const FakeWorker& moved = fleet.Add("a");
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  EXPECT_EQ(moved.hello.address.host, fast.address);
  const FakeWorker& meddler = fleet.Add("b", 1);
  FakeWorker& old = fleet.Add("a");
  old.hello.version = "0.0.1";
  fleet.Run(5s);
  EXPECT_THAT(stranger.outcome.value(), FailsWith("give one of: a, b"));
  EXPECT_THAT(meddler.outcome.value(), FailsWith("from 0 to 0"));
  EXPECT_THAT(old.outcome.value(), FailsWith("is caravan 0.0.1"));
  EXPECT_EQ(fleet.pauses, 0);

  FakeFleet starting({External("a"), Node("b")});
  starting.Add("a").hello.version = "0.0.1";
  starting.Run(1s);
  EXPECT_THAT(starting.supervisor().lifecycle().error(),
              AllOf(FailsWith("node a"), FailsWith("install the same build")));
}

TEST_F(SupervisorTest, ANodeThatStaysAwayIsPlannedWithoutAndThenTakenBack) {
  FakeFleet fleet({Node("a"), Node("b"), Node("c")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  fleet.unreachable = {"b"};
  fleet.End(fleet.Worker("b"));
  ASSERT_TRUE(fleet.Serves("a-0 c-0"));
  fleet.Run(10min);
  EXPECT_LT(fleet.starts, 100);
  fleet.unreachable.clear();
  EXPECT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  EXPECT_TRUE(fleet.refusals.empty());
}

TEST_F(SupervisorTest, WhereTheRestCannotHoldTheModelRequestsFailWithTheCauseUntilItIsFixed) {
  FakeFleet fleet({Node("a"), Node("b")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  const auto sound = std::exchange(fleet.load, [](auto&, auto&) { return Invalid("m.gguf is cut short"); });
  fleet.End(fleet.Worker("b"));
  ASSERT_TRUE(fleet.RunUntil([&] { return !fleet.refusals.empty(); }, 70s));
  EXPECT_THAT(fleet.supervisor().CheckAdmitsRequests(), FailsWith("node b, while loading: m.gguf is cut short"));
  EXPECT_LT(fleet.starts, 15);
  fleet.load = sound;
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  EXPECT_OK(fleet.supervisor().CheckAdmitsRequests());
}

TEST_F(SupervisorTest, AWorkerThatDiesAtEveryStepDoesNotKeepRequestsWaitingForEver) {
  FakeFleet fleet({Node("a"), Node("b")});
  fleet.steps_end = false;
  while (fleet.refusals.empty() && fleet.starts < 30) {
    ASSERT_TRUE(fleet.Serves("a-0 b-0"));
    fleet.End(fleet.Worker("b"));
  }
  EXPECT_THAT(fleet.refusals.at(0), FailsWith("b: killed"));
}

TEST_F(SupervisorTest, WorkersThatCannotReachEachOtherAreSeparatedOrNamed) {
  for (const bool has_spare : {true, false}) {
    FakeFleet fleet(has_spare ? std::vector{Node("a"), Node("b"), Node("c")} : std::vector{Node("a"), Node("b")});
    const std::string all = has_spare ? "a-0 b-0 c-0" : "a-0 b-0";
    ASSERT_TRUE(fleet.Serves(all));
    fleet.cuts = {{"a", "b"}};
    fleet.Say(fleet.Worker("a"), LinkReport{fleet.Worker("a").linked, {StatusCode::kUnavailable, "closed"}});
    fleet.Run(10min);
    if (has_spare) {
      EXPECT_TRUE(fleet.Serves("a-0 c-0") && fleet.refusals.empty());
      EXPECT_LT(fleet.pauses, 10);
    } else {
      EXPECT_THAT(fleet.supervisor().CheckAdmitsRequests(),
                  AllOf(FailsWith("node a"), FailsWith("cannot reach worker b-0")));
    }
    fleet.cuts.clear();
    EXPECT_TRUE(fleet.Serves(all));
    EXPECT_EQ(fleet.starts, has_spare ? 3 : 2);
  }
}

TEST_F(SupervisorTest, ScalingTouchesOnlyTheWorkersThatChangeAndLeavesNoProcess) {
  FakeFleet fleet({Node("a"), Node("b"), Node("c")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  ASSERT_OK(fleet.AwaitScale("b", 2));
  EXPECT_EQ(fleet.Names(), "a-0 b-0 b-1 c-0");
  ASSERT_OK(fleet.AwaitScale("b", 2));
  EXPECT_EQ(std::tuple(fleet.Worker("a").loads, fleet.Worker("b").loads, fleet.pauses), std::tuple(1, 2, 1));
  ASSERT_OK(fleet.AwaitScale("b", 0));
  EXPECT_EQ(std::tuple(fleet.Names(), fleet.Living().size()), std::tuple("a-0 c-0", 2));

  EXPECT_THAT(fleet.AwaitScale("a", 0), FailsWith("does not fit"));
  EXPECT_THAT(fleet.AwaitScale("d", 1), FailsWith("no node \"d\""));
  EXPECT_THAT(fleet.AwaitScale("a", -1), FailsWith("not -1"));
  fleet.Run(1min);
  EXPECT_EQ(std::tuple(fleet.Names(), fleet.pauses), std::tuple("a-0 c-0", 2));
}

TEST_F(SupervisorTest, ANewWorkerWithItsOwnMemoryLoadsWhileTheOldPlanServes) {
  FakeFleet fleet({Node("a"), Node("b"), External("p*")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  FakeWorker& newcomer = fleet.Add("p1");
  newcomer.load_ticks = 1000;
  ASSERT_TRUE(fleet.RunUntil([&] { return fleet.pauses > 0; }));
  EXPECT_EQ(std::tuple(newcomer.loads, newcomer.ticks_left), std::tuple(1, 0));
  ASSERT_TRUE(fleet.Serves("a-0 b-0 p1-0"));
  EXPECT_EQ(newcomer.loads, 1);
}

TEST_F(SupervisorTest, MembersOfAPoolOnOneMachineNeverHoldTwoPlansAtOnce) {
  NodeConfig pool = External("p*");
  pool.memory_bytes.reset();
  for (uint32_t seed = 0; seed < 8; ++seed) {
    FakeFleet fleet({pool}, {}, seed);
    fleet.Add("p1");
    ASSERT_TRUE(fleet.Serves("p1-0"));
    FakeWorker& newcomer = fleet.Add("p2");
    newcomer.hello.address.host = fleet.Worker("p1").hello.address.host;
    ASSERT_TRUE(fleet.RunUntil([&] { return newcomer.held.has_value(); }));
    const std::optional<LoadOrder>& other = fleet.Worker("p1").held;
    EXPECT_TRUE(!other || other->spec.layers.end == newcomer.held->spec.layers.begin) << seed;
    ASSERT_TRUE(fleet.Serves("p1-0 p2-0"));
  }
}

TEST_F(SupervisorTest, ARescaleThatFailsMidwayIsRolledBack) {
  FakeFleet fleet({Node("a"), Node("b"), Node("c")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  const auto only_four_layers = [](const FakeWorker& /*worker*/, const LoadOrder& order) {
    return order.spec.layers.end - order.spec.layers.begin == 4 ? OkStatus() : Invalid("the disk is full");
  };
  const auto sound = std::exchange(fleet.fetch, only_four_layers);
  EXPECT_THAT(fleet.AwaitScale("b", 0), FailsWith("the disk is full; the old plan is kept"));
  EXPECT_EQ(fleet.pauses, 0);

  fleet.fetch = sound;
  fleet.load = only_four_layers;
  EXPECT_THAT(fleet.AwaitScale("b", 0), FailsWith("the disk is full"));
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  EXPECT_EQ(std::tuple(fleet.starts, fleet.Worker("b").loads), std::tuple(3, 1));

  fleet.unreachable = {"c"};
  EXPECT_THAT(fleet.AwaitScale("c", 2), FailsWith("no route to host"));
  fleet.Run(1min);
  EXPECT_EQ(std::tuple(fleet.Names(), fleet.Living().size(), fleet.refusals.size()), std::tuple("a-0 b-0 c-0", 3, 0));
}

TEST_F(SupervisorTest, StoppingAnswersEveryScaleRequestAndDismissesAProcessThatWaitsToJoin) {
  FakeFleet fleet({External("a"), Node("b")});
  fleet.Add("a");
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  const std::array tickets{fleet.Scale("b", 2), fleet.Scale("b", 3)};
  const FakeWorker& duplicate = fleet.Add("a", 0);
  fleet.Run(100ms);
  ASSERT_EQ(fleet.supervisor().DescribeRescale(), "adding b-1");
  ASSERT_FALSE(duplicate.outcome);

  fleet.supervisor().Stop(Invalid("shutting down"), StopMode::kDismissAll);
  for (const uint64_t ticket : tickets) EXPECT_THAT(fleet.answers.at(ticket), FailsWith("shutting down"));
  fleet.Run(5s);
  EXPECT_OK(duplicate.outcome.value());
  EXPECT_TRUE(fleet.Living().empty());
  EXPECT_TRUE(fleet.supervisor().lifecycle().HasStopped());
}

TEST_F(SupervisorTest, APoolWaitsUntilItCanHoldTheModelAndFollowsItsMembers) {
  FakeFleet fleet({External("p*")});
  fleet.Add("p10");
  fleet.Run(10min);
  EXPECT_THAT(fleet.supervisor().CheckAdmitsRequests(), FailsWith("waiting for more workers: it does not fit"));
  fleet.Add("p9");
  fleet.Run(1s);
  FakeWorker& third = fleet.Add("p1");
  ASSERT_TRUE(fleet.Serves("p1-0 p9-0 p10-0"));
  EXPECT_EQ(fleet.adoptions, 1);

  EXPECT_THAT(fleet.AwaitScale("p*", 2), FailsWith("is a pool"));
  EXPECT_THAT(fleet.AwaitScale("p1", 2), FailsWith("has 1 worker(s) running"));
  ASSERT_OK(fleet.AwaitScale("p1", 0));
  fleet.Run(1min);
  EXPECT_TRUE(fleet.Names() == "p9-0 p10-0" && !third.outcome && !third.held);
  ASSERT_OK(fleet.AwaitScale("p1", 1));

  fleet.Say(third, Leave{});
  ASSERT_TRUE(fleet.RunUntil([&] { return third.outcome.has_value(); }));
  EXPECT_EQ(std::tuple(fleet.Names(), fleet.supervisor().lifecycle().state()),
            std::tuple("p9-0 p10-0", ClusterState::kReady));

  FakeWorker& needed = fleet.Worker("p9");
  fleet.Say(needed, Leave{});
  fleet.Run(30s);
  EXPECT_FALSE(needed.outcome);
  fleet.has_requests = false;
  fleet.Run(2s);
  EXPECT_OK(needed.outcome.value());
}

TEST_F(SupervisorTest, TheOldPlanServesForAWhileBeforeAFailedChangeIsTriedAgain) {
  FakeFleet fleet({Node("a"), Node("b"), External("p*")});
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  fleet.Worker("a").load_ticks = 300;
  fleet.cuts = {{"b", "p0"}};
  fleet.Add("p0");
  ASSERT_TRUE(fleet.RunUntil([&] { return fleet.pauses == 1; }));
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  fleet.Run(1min);
  EXPECT_EQ(std::tuple(fleet.pauses, fleet.Worker("a").loads, fleet.refusals.size()), std::tuple(1, 3, 0));
}

TEST_F(SupervisorTest, AWorkerThatExitsWhileWaitingToLeaveIsNotWaitedForAndBlamesNoRequest) {
  FakeFleet fleet({Node("a"), Node("b"), External("c")});
  FakeWorker& leaver = fleet.Add("c");
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  fleet.Say(leaver, Leave{});
  ASSERT_TRUE(fleet.RunUntil([&] { return !fleet.supervisor().DescribeRescale().empty(); }));
  fleet.End(leaver);
  const auto left = fleet.now;
  ASSERT_TRUE(fleet.Serves("a-0 b-0"));
  EXPECT_LT(fleet.now - left, 5s);
  EXPECT_TRUE(fleet.losses.empty());
}

TEST_F(SupervisorTest, APoolDoesNotWaitOutAnErrorThatNoWorkerCanFix) {
  NodeConfig crowded = Node("a");
  crowded.workers = kFakeLayers;
  FakeFleet fleet({crowded, External("p*")});
  fleet.Add("p0");
  fleet.Run(5s);
  EXPECT_EQ(fleet.supervisor().lifecycle().state(), ClusterState::kStopping);
  EXPECT_THAT(fleet.supervisor().lifecycle().error(), FailsWith("more stages than layers"));
}

TEST_F(SupervisorTest, ANewCoordinatorTakesOverARescaledPlanWithoutALoad) {
  FakeFleet fleet({External("a"), External("b"), External("c")});
  for (const char* node : {"a", "b", "c"}) fleet.Add(node);
  ASSERT_TRUE(fleet.Serves("a-0 b-0 c-0"));
  fleet.End(fleet.Worker("c"));
  for (int i = 0; i < 3; ++i) fleet.Add("b");
  const std::string names = "a-0 b-0 b-1 b-2 b-3";
  ASSERT_TRUE(fleet.Serves(names));
  for (FakeWorker* worker : fleet.Living()) worker->loads = 0;
  fleet.RestartCoordinator();
  ASSERT_TRUE(fleet.Serves(names));
  for (const FakeWorker* worker : fleet.Living()) EXPECT_EQ(worker->loads, 0);
}

TEST_F(SupervisorTest, AnySeriesOfFaultsAndChangesEndsWithEveryDesiredWorkerServing) {
  for (uint32_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    FakeFleet fleet({Node("a", Launch::kLocal), Node("b"), External("p*")}, {}, seed);
    fleet.Add("p0");
    ASSERT_TRUE(fleet.Serves("a-0 b-0 p0-0"));
    bool flaky = false;
    fleet.load = fleet.fetch = [&](auto&, auto&) { return flaky && random() % 3 == 0 ? Invalid("flaky") : OkStatus(); };
    std::vector<uint64_t> tickets;
    const auto any_node = [&] { return std::array<std::string, 4>{"a", "b", "p0", "p1"}.at(random() % 4); };
    const auto count = [&](const std::string& node) {
      return std::ranges::count(fleet.Living(), node, [](const FakeWorker* worker) { return worker->hello.node; });
    };
    for (int event = 0; event < 40; ++event) {
      const std::vector<FakeWorker*> living = fleet.Living();
      const auto kind = random() % 10;
      const std::string node = any_node();
      if (FakeWorker* worker = living.empty() ? nullptr : living[random() % living.size()]; worker && kind < 4) {
        worker->load_ticks = static_cast<int>(random() % 30);
        if (kind == 0) fleet.End(*worker);
        if (kind == 1) fleet.Cut(*worker);
        if (kind == 2) worker->frozen = !worker->frozen;
        if (kind == 3 && worker->external && !worker->hung_up) fleet.Say(*worker, Leave{});
      }
      if (kind == 4 || kind == 5) tickets.push_back(fleet.Scale(node, static_cast<int>(random() % 3)));
      if (kind == 6 && node.starts_with('p') && count(node) < 3) fleet.Add(node);
      if (kind == 7) flaky = !flaky;
      if (kind == 8 && fleet.unreachable.erase(node) == 0) fleet.unreachable.insert(node);
      if (kind == 9 && fleet.cuts.erase({"a", "b"}) == 0) fleet.cuts.insert({"a", "b"});
      fleet.Run(100ms * (random() % 2 == 0 ? random() % 5 : random() % 100));
    }

    flaky = false;
    fleet.unreachable.clear();
    fleet.cuts.clear();
    for (FakeWorker* worker : fleet.Living()) {
      worker->frozen = false;
      if (worker->external) fleet.End(*worker);
    }
    fleet.Add("p2");
    const auto answered = [&](uint64_t ticket) { return fleet.answers.contains(ticket); };
    ASSERT_TRUE(fleet.RunUntil([&] { return std::ranges::all_of(tickets, answered); }));
    fleet.Run(40s);
    ASSERT_OK(fleet.AwaitScale("a", 2));
    ASSERT_OK(fleet.AwaitScale("b", 1));
    const auto is_whole = [&] {
      return fleet.supervisor().lifecycle().state() == ClusterState::kReady &&
             fleet.supervisor().pipeline().assignment().ids.size() == 4 && fleet.Names().ends_with("p2-0") &&
             fleet.Living().size() == 4;
    };
    EXPECT_TRUE(fleet.RunUntil(is_whole)) << fleet.Names() << ": " << fleet.supervisor().Detail();
  }
}

TEST(Assignment, ALeaderReachesTheWholeNextStageAndMembersShareMemoryWithinANode) {
  WorkerRegistry registry({External("a"), External("b"), External("c")}, false);
  Assignment assignment;
  for (int rank = 0; const char* node : {"a", "b", "b", "b", "c"}) {
    assignment.plan.workers.push_back({.node = node, .stage = rank < 2 ? 0 : 1});
    assignment.plan.workers.back().spec.share = rank < 2 ? GroupShare{rank, {1, 1}} : GroupShare{rank - 2, {1, 1, 1}};
    assignment.ids.push_back({node, rank});
    registry.Connect(registry.FindOrAdd({node, rank}), {},
                     {.address = {"127.0.0.1", rank}, .group = {{"127.0.0.1", 10 + rank}, std::to_string(rank)}});
    ++rank;
  }
  const auto order = [&](int rank) { return assignment.LinkOrderFor(rank, registry, 7, 8); };
  EXPECT_TRUE(order(0).next == (std::vector<Address>{{"127.0.0.1", 2}, {"127.0.0.1", 3}, {"127.0.0.1", 4}}));
  EXPECT_TRUE(order(1).next.empty() && order(2).next.empty());
  const Rendezvous expected{8, 1, {{{"127.0.0.1", 12}, "2"}, {{"127.0.0.1", 13}, "3"}, {{"127.0.0.1", 14}, ""}}};
  EXPECT_TRUE(order(3).group == expected);
  EXPECT_TRUE(order(3).watched.empty() &&
              order(4).watched == (std::vector<Address>{{"127.0.0.1", 2}, {"127.0.0.1", 3}}));
}

TEST(LinkSurvey, KeepsTheWorstOfEachPairOfNearbyNodes) {
  Plan plan;
  for (const char* node : {"a", "a", "b", "b", "c"}) plan.workers.push_back({.node = node});
  LinkSurvey survey(plan);
  EXPECT_THAT(survey.Record(0, {}), FailsWith("unasked"));
  for (const auto& [pair, speed] :
       {std::pair{LinkSurvey::Pair{1, 2}, LinkSpeed{3, 20}}, {{1, 4}, {1, 10}}, {{3, 4}, {2, 30}}}) {
    ASSERT_EQ(survey.current(), pair);
    EXPECT_FALSE(Must(survey.Record(pair[1], speed)));
    EXPECT_THAT(survey.Record(pair[1], speed), FailsWith("unasked"));
    EXPECT_TRUE(Must(survey.Record(pair[0], speed)));
  }
  EXPECT_FALSE(survey.current());
  EXPECT_EQ(std::pair(survey.slowest().latency_seconds, survey.slowest().bytes_per_second), std::pair(3.0, 10.0));
}

}  // namespace
}  // namespace caravan::test
