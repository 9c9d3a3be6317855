// Changes of plan under running streams, on real workers.
#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <thread>

#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace plan;

using namespace std::chrono_literals;
using Architecture = TinyModel::Architecture;

// Keeps two streams running while it lives, and expects each to be the same as the first.
class Traffic {
 public:
  explicit Traffic(TestCluster& cluster) : expected_(cluster.Run(request_)) {
    for (std::jthread& stream : streams_) {
      stream = std::jthread([this, &cluster](const std::stop_token& stop) {
        while (!stop.stop_requested() && !testing::Test::HasFailure()) ExpectSame(cluster.Run(request_), expected_);
      });
    }
  }

 private:
  const Request request_ = RevealingRequest(1, 20, 30);
  const Update expected_;
  std::array<std::jthread, 2> streams_;
};

class Rescaling : public testing::TestWithParam<Architecture> {
 protected:
  // Its nodes are started by the launcher.
  static ClusterConfig Launched(ClusterConfig config) {
    for (NodeConfig& node : config.nodes) node.launch = Launch::kLocal;
    return config;
  }

  ClusterConfig Pool() const {
    ClusterConfig config = ConfigFor(model_, 1);
    config.nodes[0].name = "p*";
    return config;
  }

  const TempDir folder_;
  const std::filesystem::path model_ = WriteTinyModel(folder_.path(), {.architecture = GetParam()});
  TestLauncher launcher_;
  const CoordinatorOptions options_{.timeouts = {.replan = 1s, .debounce = 300ms}, .launcher = &launcher_};
};

TEST_P(Rescaling, ScalingAndDrainingChangeNoTokenAndARefusalChangesNothing) {
  ClusterConfig config = Launched(ConfigFor(model_, 2));
  config.cache_dir = folder_ / "cache";
  config.cache_disk_bytes = 1 << 28;
  TestCluster cluster(config, {.launcher = &launcher_});
  Coordinator& coordinator = cluster.coordinator();
  ASSERT_OK(cluster.Start());
  const int survivor = coordinator.Describe().workers[0].pid;
  const int drained = coordinator.Describe().workers[1].pid;
  const Traffic traffic(cluster);
  ASSERT_OK(coordinator.Scale("n0", 2));
  EXPECT_EQ(coordinator.Describe().plan.workers.size(), 3);
  ASSERT_OK(coordinator.Drain("n1"));
  EXPECT_NE(kill(drained, 0), 0);

  EXPECT_THAT(coordinator.Drain("n0"), FailsWith("no worker would be left"));
  EXPECT_THAT(coordinator.Scale("n0", 9), FailsWith("cannot give node n0 9 worker(s)"));
  EXPECT_EQ(coordinator.Describe().pauses, 2);

  std::future<Status> other = std::async(std::launch::async, [&] { return coordinator.Scale("n1", 1); });
  EXPECT_OK(coordinator.Scale("n0", 1));
  EXPECT_OK(other.get());
  EXPECT_TRUE(cluster.Serves({"n0-0", "n1-0"}));
  EXPECT_EQ(coordinator.Describe().workers[0].pid, survivor);
}

TEST_P(Rescaling, GroupsThatKeepTheirSharesChangeNoToken) {
  TestCluster cluster(Launched(GroupsFor(model_, "aabb", 2)), {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Traffic traffic(cluster);
  ASSERT_OK(cluster.coordinator().Drain("n0"));
  EXPECT_TRUE(cluster.Serves({"n1-0", "n1-1"}));
  ASSERT_OK(cluster.coordinator().Scale("n0", 2));
  EXPECT_EQ(cluster.coordinator().Describe().plan.StageCount(), 2);
}

TEST_P(Rescaling, APlanThatCannotBeLoadedIsRolledBack) {
  launcher_.review = [](Plan& plan, const LinkSpeed* /*links*/) {
    plan.workers.back().cpus = {1000};
    return OkStatus();
  };
  TestCluster cluster(Launched(ConfigFor(model_, 2)), {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Traffic traffic(cluster);
  EXPECT_THAT(cluster.coordinator().Drain("n0"), FailsWith("cannot run on CPUs 1000"));
  EXPECT_TRUE(cluster.Serves({"n0-0", "n1-0"}));
}

TEST_P(Rescaling, APoolFollowsWorkersThatJoinLeaveAndDieAndOutlastsItsCoordinator) {
  ClusterConfig config = Pool();
  config.cluster_listen = FreeAddress();
  TestCluster cluster(config, options_);
  std::vector<std::string> arguments = cluster.WorkerArguments("p0");
  arguments.insert(arguments.end(), {"--health-file", folder_ / "health"});
  Program first(arguments);
  ASSERT_OK(cluster.Start());
  EXPECT_TRUE(Eventually([&] { return ReadFile(folder_ / "health") == "serving\n"; }));
  Program second(cluster.WorkerArguments("p1"));
  Program third(cluster.WorkerArguments("p2"));
  Program fourth(cluster.WorkerArguments("p3"));
  {
    const Traffic traffic(cluster);
    ASSERT_TRUE(cluster.Serves({"p0-0", "p1-0", "p2-0", "p3-0"}));
    first.Signal(SIGTERM);
    EXPECT_OK(first.Outcome());
    EXPECT_EQ(cluster.coordinator().Describe().plan.workers.size(), 3);
    EXPECT_FALSE(exists(folder_ / "health"));
    third.Signal(SIGKILL);
    ASSERT_TRUE(cluster.Serves({"p1-0", "p3-0"}));
  }
  const size_t logged = second.Errors().size();
  cluster.RestartCoordinator(config, {.launcher = &launcher_});
  ASSERT_TRUE(cluster.Serves({"p1-0", "p3-0"}));
  EXPECT_THAT(second.Errors().substr(logged), testing::Not(testing::HasSubstr("releasing")));
}

INSTANTIATE_TEST_SUITE_P(Cluster, Rescaling, testing::Values(Architecture::kDeepseek2, Architecture::kKimiK3),
                         [](const auto& run) { return run.param == Architecture::kKimiK3 ? "K3" : "K2"; });

}  // namespace
}  // namespace caravan::test
