#include "coordinator/roster.h"

#include <gtest/gtest.h>

#include "coordinator/link_survey.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using std::chrono::seconds;
using test::FailsWith;
using test::Must;

constexpr Patience kPatience{.silence = seconds(10), .stall = seconds(100)};

Hello From(const std::string& node, std::optional<int> index = {}) {
  return {
      .version = std::string(ClusterVersion()), .node = node, .index = index, .pid = 42, .address = {"127.0.0.1", 1}};
}

class RosterTest : public testing::Test {
 protected:
  Seat& Join(const Hello& hello) {
    Seat& seat = *Must(roster_.SeatFor(hello));
    seat.Take(ConnectionId{++connections_}, hello);
    return seat;
  }

  Roster roster_{Plan{{{.name = "left-0", .node = "left", .weight_bytes = 100},
                       {.name = "left-1", .node = "left", .index = 1, .weight_bytes = 100},
                       {.name = "right-0", .node = "right", .weight_bytes = 200}}}};
  uint64_t connections_ = 0;
};

TEST_F(RosterTest, AWorkerTakesTheSeatItNamesOrTheFirstVacantOne) {
  EXPECT_EQ(Join(From("left", 1)).planned().name, "left-1");
  EXPECT_EQ(Join(From("left")).planned().name, "left-0");
  EXPECT_THAT(roster_.SeatFor(From("left")), FailsWith("already joined, as process 42"));
  roster_.Find(ConnectionId{1})->Vacate();
  EXPECT_EQ(Join(From("left")).planned().name, "left-1");
}

TEST_F(RosterTest, ALeaderReachesTheWholeNextStageAndMembersShareMemoryWithinANode) {
  Plan plan;
  for (const char* node : {"a", "b", "b", "b", "c"}) {
    const int position = static_cast<int>(plan.workers.size());
    plan.workers.push_back({.node = node, .stage = position < 2 ? 0 : 1});
    plan.workers.back().spec.share = position < 2 ? GroupShare{position, {1, 1}} : GroupShare{position - 2, {1, 1, 1}};
  }
  Roster roster(plan);
  for (int port = 0; Seat & seat : roster.seats()) {
    seat.Take({}, {.address = {"127.0.0.1", port}, .group = {{"127.0.0.1", 10 + port}, std::to_string(port)}});
    ++port;
  }
  const auto order = [&](int worker) { return roster.LinkOrderFor(roster.seats()[worker], 7, 8); };
  EXPECT_TRUE(order(0).next == (std::vector<Address>{{"127.0.0.1", 2}, {"127.0.0.1", 3}, {"127.0.0.1", 4}}));
  EXPECT_TRUE(order(1).next.empty() && order(2).next.empty());
  const Meeting expected{8, 1, {{{"127.0.0.1", 12}, "2"}, {{"127.0.0.1", 13}, "3"}, {{"127.0.0.1", 14}, ""}}};
  EXPECT_TRUE(order(3).group == expected);
  EXPECT_EQ(roster.IndexOf(roster.Sampler()), 2);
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

TEST_F(RosterTest, StrangersAreToldWhatToChange) {
  EXPECT_THAT(roster_.SeatFor(From("middle")), FailsWith("one of: left, right"));
  EXPECT_THAT(roster_.SeatFor(From("left", 2)), FailsWith("from 0 to 1"));
  Hello old = From("left");
  old.version = "0.0.1";
  EXPECT_THAT(roster_.SeatFor(old), FailsWith("is caravan 0.0.1"));
}

TEST_F(RosterTest, SilenceNamesTheNodeAndThePhase) {
  Seat& seat = Join(From("right"));
  EXPECT_OK(seat.Elapse(seconds(10), kPatience));
  EXPECT_THAT(seat.Elapse(seconds(1), kPatience), FailsWith("node right, while loading: it has been silent for 10 s"));
}

TEST_F(RosterTest, SlowProgressIsNotAFailureButNoneIs) {
  Seat& seat = Join(From("right"));
  for (int second = 0; second <= 1000; ++second) {
    seat.Hear({.loaded_bytes = second / 10, .working = true});
    ASSERT_OK(seat.Elapse(seconds(1), kPatience));
  }
  EXPECT_DOUBLE_EQ(roster_.LoadedShare(), 0.25);
  Status status;
  for (int second = 0; second < 100; ++second) {
    seat.Hear(seat.heartbeat());
    status = seat.Elapse(seconds(1), kPatience);
  }
  EXPECT_THAT(status, FailsWith("no progress for 100 s"));
}

TEST_F(RosterTest, AnIdleWorkerIsNotStalled) {
  Seat& seat = Join(From("right"));
  seat.Enter(Phase::kServing);
  for (int second = 0; second < 200; ++second) {
    seat.Hear({});
    ASSERT_OK(seat.Elapse(seconds(1), kPatience));
  }
}

}  // namespace
}  // namespace caravan
