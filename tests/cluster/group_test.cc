// Workers that share a stage: over shared memory within a node, and over TCP between nodes.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "model/checkpoint.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tensor_file.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace model;
using namespace plan;

using std::chrono::milliseconds;

class GroupFixtures : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { SKIP_WITHOUT_REFERENCE_DATA(); }
};

TEST_P(GroupFixtures, GiveTheReferenceLogitsWithTheSameBitsOverEitherRoute) {
  const std::filesystem::path folder = ReferencePath("fixtures") / GetParam();
  const TensorFile reference(folder / "expected.safetensors");
  const std::vector<float> expected = reference.Values<float>("logits");
  Request request{.prompt = reference.Values<TokenId>("input_ids"),
                  .sampling = {.top_logprobs = 0, .report_logits = true},
                  .score_prompt = true};
  request.prompt.push_back(0);  // so that the last token's logits are scored too
  const auto run = [&](const char* layout, int members) {
    ClusterConfig config = GroupsFor(folder, layout, members);
    config.precision = Precision::kFloat;
    return RunAlone(config, request);
  };

  for (const auto& [members, layouts] : {std::pair{2, std::vector{"aa", "ab", "aaaa", "abcd"}}, {3, {"aaa", "abc"}}}) {
    const Update first = run(layouts.front(), members);
    std::vector<float> logits;
    for (const ScoredToken& scored : first.prompt_scores) {
      logits.insert(logits.end(), scored.logits.begin(), scored.logits.end());
    }
    EXPECT_TRUE(std::ranges::equal(logits, expected, [](float a, float b) { return std::abs(a - b) < 1e-3F; }))
        << members << " members";
    for (const char* layout : std::span(layouts).subspan(1)) {
      SCOPED_TRACE(layout);
      ExpectSame(run(layout, members), first);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cluster, GroupFixtures,
                         testing::Values("kimi-k2-tiny-gguf", "kimi-k2-tiny-int4", "kimi-k3-tiny",
                                         "k2-horizon-tiny-mxfp8"));

class Groups : public testing::Test {
 protected:
  TempDir folder_;
  std::filesystem::path model_ = WriteTinyModel(folder_.path(), {.architecture = TinyModel::Architecture::kKimiK3});
  Request request_ = RevealingRequest(0, 58, 12);
};

TEST_F(Groups, ReportTheirRoutesTrafficAndBusyTime) {
  TestCluster cluster(GroupsFor(model_, "aaabbc", 3));
  ASSERT_OK(cluster.Start());
  ASSERT_OK(cluster.Run(request_).status);
  ClusterStatus status;
  ASSERT_TRUE(Eventually([&] {
    status = cluster.coordinator().Describe();
    return status.workers[0].pipeline_bytes > 3 * 58 * kTinyHidden * 4 &&
           std::ranges::all_of(status.workers, [](const WorkerStatus& worker) { return worker.group_bytes > 0; });
  }));
  const std::array routes{"shared memory",         "shared memory",         "shared memory",
                          "shared memory and tcp", "shared memory and tcp", "tcp"};
  for (size_t i = 0; i < routes.size(); ++i) {
    const WorkerStatus& worker = status.workers[i];
    EXPECT_EQ(worker.group_link, routes[i]);
    EXPECT_EQ(worker.pipeline_bytes > 0, i == 0);
    EXPECT_EQ(worker.loaded, 1);
    EXPECT_GT(worker.busy.count(), 0);
    EXPECT_EQ(worker.busy, status.workers[i / 3 * 3].busy);
  }
  EXPECT_EQ(status.tokens.generated, 12);
}

TEST_F(Groups, AStreamOutlivesTheLossOfEachMemberInTurn) {
  TestCluster cluster(GroupsFor(model_, "aabc", 2));
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  for (const int victim : {1, 0, 3, 2}) {
    SCOPED_TRACE(victim);
    std::future<Update> result = cluster.SubmitAndSignal(request_, victim, SIGKILL);
    cluster.AwaitAbsence(victim);
    cluster.StartWorker(victim);
    ExpectSame(Await(std::move(result)), expected);
  }
}

TEST_F(Groups, AMemberThatStopsIsNamedAndChangesNothingWhenItWakes) {
  TestCluster cluster(GroupsFor(model_, "aab", 3), {{.heartbeat = milliseconds(4000)}});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  std::future<Update> result = cluster.SubmitAndSignal(request_, 1, SIGSTOP);
  cluster.AwaitAbsence(1);
  EXPECT_THAT(cluster.coordinator().Describe().detail, testing::HasSubstr("n0-1"));
  const std::unique_ptr<Program> sleeper = cluster.StartWorker(1);
  ExpectSame(Await(std::move(result)), expected);
  sleeper->Signal(SIGCONT);
  EXPECT_THAT(sleeper->Outcome(), FailsWith("has taken this one's place"));
  ExpectSame(cluster.Run(request_), expected);
}

TEST_F(Groups, MembersThatWaitForAStoppedOneStillExitWhenDismissed) {
  TestCluster cluster(GroupsFor(model_, "aab", 3));
  ASSERT_OK(cluster.Start());
  cluster.worker(1).Signal(SIGSTOP);
  std::future<Update> result = cluster.Submit(request_);
  ASSERT_TRUE(Eventually([&] { return cluster.coordinator().Describe().workers[0].group_bytes > 0; }));
  cluster.coordinator().Stop(OkStatus());
  EXPECT_THAT(Await(std::move(result)).status, FailsWith("stopping"));
  EXPECT_OK(cluster.worker(0).Outcome());
  EXPECT_OK(cluster.worker(2).Outcome());
  cluster.worker(1).Signal(SIGCONT);
}

TEST_F(Groups, ThePlanThatFollowsFromTheMeasuredLinksIsTheOneLoaded) {
  const ClusterConfig grouped = GroupsFor(model_, "aabc", 2);
  std::vector<LinkSpeed> measured;
  TestLauncher launcher;
  launcher.review = [&](Plan& plan, const LinkSpeed* links) {
    measured.push_back(*links);
    plan = PlanFor(grouped, Must(Checkpoint::Open(model_)).model());
    return OkStatus();
  };
  TestCluster cluster(GroupsFor(model_, "aabc", 1), {.launcher = &launcher, .measure_links = true});
  ASSERT_OK(cluster.Start());
  ASSERT_EQ(measured.size(), 1);
  EXPECT_NE(measured[0].latency_seconds, LinkSpeed{}.latency_seconds);
  EXPECT_EQ(cluster.coordinator().Describe().plan.StageCount(), 2);
  EXPECT_EQ(cluster.coordinator().Describe().workers[2].group_bytes, 0);
  ExpectSame(cluster.Run(request_), RunAlone(grouped, request_));

  TestLauncher refusing;
  refusing.review = [](Plan& /*plan*/, const LinkSpeed* /*links*/) { return Invalid("nothing fits"); };
  EXPECT_THAT(TestCluster(GroupsFor(model_, "ab", 1), {.launcher = &refusing, .measure_links = true}).Start(),
              FailsWith("nothing fits"));
}

TEST_F(Groups, EveryMembersStatsAreCollected) {
  ClusterConfig config = GroupsFor(model_, "aabc", 2);
  config.calibrate = true;
  TestCluster cluster(config, {{.recovery = milliseconds(0)}});
  ASSERT_OK(cluster.Start());
  ASSERT_OK(cluster.Run(request_).status);
  const auto collect = [&]() -> StatusOr<std::vector<std::string>> {
    std::vector<std::string> pieces;
    RETURN_IF_ERROR(cluster.coordinator().CollectStats([&](std::string_view piece) {
      pieces.emplace_back(piece);
      return OkStatus();
    }));
    return pieces;
  };
  const std::vector<std::string> pieces = Must(collect());
  EXPECT_GE(pieces.size(), 4);
  EXPECT_THAT(cluster.coordinator().CollectStats([](std::string_view) { return Invalid("full"); }), FailsWith("full"));
  EXPECT_TRUE(Must(collect()) == pieces);
  cluster.worker(3).Signal(SIGKILL);
  EXPECT_THAT(collect(), FailsWith("node n2"));
}

}  // namespace
}  // namespace caravan::test
