// Which cached tokens real workers reuse after a failure or a rescale, and decode loops that run on the worker.
#include <gtest/gtest.h>

#include <csignal>

#include "model/checkpoint.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace model;

using Architecture = TinyModel::Architecture;

class CacheReuse : public testing::TestWithParam<Architecture> {
 protected:
  ClusterConfig Launched(int nodes) const {
    ClusterConfig config = ConfigFor(model_, nodes);
    for (NodeConfig& node : config.nodes) node.launch = Launch::kLocal;
    return config;
  }

  const TempDir folder_;
  const std::filesystem::path model_ = WriteTinyModel(folder_.path(), {.architecture = GetParam()});
  const Request request_ = RevealingRequest(1, 140, 40);
  TestLauncher launcher_;
};

TEST_P(CacheReuse, APromptOnDiskOutlastsPlansThatCutItsLayersDifferently) {
  ClusterConfig config = Launched(1);
  config.cache_dir = folder_ / "cache";
  config.cache_disk_bytes = 1 << 28;
  TestCluster cluster(config, {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  for (const int workers : {3, 2}) {
    ASSERT_OK(cluster.coordinator().Scale("n0", workers));
    const Update again = cluster.Run(request_);
    EXPECT_EQ(again.cached_tokens, 2 * kPageTokens);
    EXPECT_TRUE(again.tokens == expected.tokens);
  }
}

TEST_P(CacheReuse, TheStagesAfterALostOneAreSentNoReplayUnlessTheyHaveStates) {
  ClusterConfig config = Launched(3);
  config.prefix_cache = false;
  TestCluster cluster(config, {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  ExpectSame(Await(cluster.SubmitAndSignal(request_, 0, SIGKILL)), expected);

  const int64_t replay = std::ssize(request_.prompt) * Must(Checkpoint::Open(model_)).model().hidden * 4;
  const auto sent = [&] { return cluster.coordinator().Describe().workers[0].pipeline_bytes; };
  const bool has_states = GetParam() == Architecture::kKimiK3;
  EXPECT_TRUE(Eventually([&] { return sent() > (has_states ? replay : 0); }));
  EXPECT_EQ(sent() > replay, has_states);
  ExpectSame(Await(cluster.SubmitAndSignal(request_, 1, SIGKILL)), expected);
}

TEST_P(CacheReuse, ALoopChangesNoTokenWhetherItRunsOutOrIsEndedByARequestOrAKill) {
  ClusterConfig config = Launched(1);
  config.prefix_cache = config.speculation = false;
  const Request other = RevealingRequest(2, 10, 100);
  const Update expected = RunAlone(ConfigFor(model_, 1), request_);
  const Update other_expected = RunAlone(ConfigFor(model_, 1), other);
  config.gpu_loop = true;
  TestCluster cluster(config, {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  ExpectSame(cluster.Run(request_), expected);
  EXPECT_LT(cluster.coordinator().Describe().steps, request_.max_new_tokens / 2);

  std::future<Update> joined;
  ExpectSame(Await(cluster.Submit(other,
                                  [&](int tokens) {
                                    if (tokens > 1 && !joined.valid()) joined = cluster.Submit(request_);
                                  })),
             other_expected);
  ExpectSame(Await(std::move(joined)), expected);
  ExpectSame(Await(cluster.SubmitAndSignal(other, 0, SIGKILL)), other_expected);
}

INSTANTIATE_TEST_SUITE_P(Cluster, CacheReuse, testing::Values(Architecture::kDeepseek2, Architecture::kKimiK3),
                         [](const auto& run) { return run.param == Architecture::kKimiK3 ? "K3" : "K2"; });

}  // namespace
}  // namespace caravan::test
