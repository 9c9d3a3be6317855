// What loading costs and what a failure does, for Kimi K2 and K3, in pipelines and in groups.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/files/file.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace plan;

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Architecture = TinyModel::Architecture;

int64_t PeakBytes(int pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

int64_t CountEntries(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

int64_t CachedBytes(const File& file) {
  const int64_t size = Must(file.Size());
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  std::vector<unsigned char> pages(size / getpagesize() + 1);
  EXPECT_EQ(mincore(mapping, size, pages.data()), 0);
  munmap(mapping, size);
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; }) * getpagesize();
}

// Allows every token, but kills the sampler whenever that waits for the third one's mask.
class Poison final : public Constraint {
 public:
  explicit Poison(Coordinator& coordinator, int position = 0) : coordinator_(coordinator), position_(position) {}

  std::shared_ptr<const Constraint> After(TokenId /*token*/) const override {
    return std::make_shared<Poison>(coordinator_, position_ + 1);
  }

  bool IsFree() const override { return false; }

  std::shared_ptr<const TokenMask> Allowed() const override {
    if (const ClusterStatus status = coordinator_.Describe(); position_ == 2 && status.workers.back().pid > 0) {
      kill(status.workers.back().pid, SIGKILL);
      Eventually([&] { return coordinator_.Describe().workers.back().pid != status.workers.back().pid; });
    }
    return std::make_shared<TokenMask>(TokenMask{std::vector(TokenMask::WordsFor(kTinyVocabulary), ~uint32_t{0})});
  }

 private:
  Coordinator& coordinator_;
  int position_;
};

// Three lone workers, or a group over shared memory and one over TCP.
class Failures : public testing::TestWithParam<std::tuple<Architecture, bool>> {
 protected:
  ClusterConfig Launched() const {
    ClusterConfig config = config_;
    for (NodeConfig& node : config.nodes) node.launch = Launch::kLocal;
    return config;
  }

  const TempDir folder_;
  const fs::path model_ = WriteTinyModel(folder_.path(), {.architecture = std::get<0>(GetParam())});
  ClusterConfig config_ = std::get<1>(GetParam()) ? GroupsFor(model_, "aabc", 2) : ConfigFor(model_, 3);
  const Request request_ = RevealingRequest(1, 70, 12);
  TestLauncher launcher_;
};

TEST_P(Failures, AStartLeavesEveryWeightInMemoryAndSendsAndStoresNone) {
  const File file = Must(File::OpenToRead(model_));
  ASSERT_OK(file.Sync());
  for (int start = 0; start < 2; ++start) {
    posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
    TestCluster cluster(config_);
    // No load waits for another's, nor even for the other workers to join.
    cluster.StartWorker(2);
    ASSERT_TRUE(Eventually([&] { return cluster.coordinator().Describe().workers[2].loaded == 1; }));
    ASSERT_OK(cluster.Start());
    EXPECT_GT(CachedBytes(file), Must(file.Size()) * 0.9);
    for (const WorkerStatus& worker : cluster.coordinator().Describe().workers) {
      EXPECT_EQ(worker.pipeline_bytes + worker.group_bytes + worker.download_bytes, 0);
    }
    const int64_t cached = CachedBytes(file);
    ASSERT_OK(cluster.Run(request_).status);
    EXPECT_LE(CachedBytes(file), cached);
    EXPECT_EQ(CountEntries(folder_.path()), 1);
  }
}

TEST_P(Failures, WorkersOutlastFiveCoordinatorsWithinThePlanAndLoadOnce) {
  config_.cluster_listen = FreeAddress();
  config_.cache_tokens = config_.context;
  TestCluster cluster(config_);
  ASSERT_OK(cluster.Start());
  const Request full = RevealingRequest(1, *config_.context - 4, 4);
  const Update expected = cluster.Run(full);
  const Plan plan = cluster.coordinator().Describe().plan;
  const auto descriptors = [&](int worker) {
    return CountEntries(fmt::format("/proc/{}/fd", cluster.worker(worker).pid()));
  };
  std::vector<int64_t> first_descriptors;
  std::vector<int64_t> first_peaks;
  for (int restart = 0; restart < 5; ++restart) {
    cluster.RestartCoordinator(config_);
    ASSERT_OK(cluster.Start());
    ExpectSame(cluster.Run(full), expected);
    for (int i = 0; restart == 0 && i < std::ssize(plan.workers); ++i) {
      first_descriptors.push_back(descriptors(i));
      first_peaks.push_back(PeakBytes(cluster.worker(i).pid()));
    }
  }
  for (int i = 0; i < std::ssize(plan.workers); ++i) {
    EXPECT_THAT(cluster.worker(i).Errors(), testing::ContainsRegex("(already holds.*){5}"));
    EXPECT_TRUE(Eventually([&] { return descriptors(i) <= first_descriptors[i]; }));
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    EXPECT_LE(PeakBytes(cluster.worker(i).pid()), plan.workers[i].planned_bytes);
    EXPECT_LE(PeakBytes(cluster.worker(i).pid()), first_peaks[i] + (4 << 20));
#endif
  }
}

TEST_P(Failures, AStreamOutlivesThreeKillsAndAHangOfAMiddleWorkerUnaided) {
  TestCluster cluster(Launched(), {.timeouts = {.heartbeat = 3s}, .launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  const ClusterStatus before = cluster.coordinator().Describe();
  for (const int signal : {SIGKILL, SIGKILL, SIGKILL, SIGSTOP}) {
    const int victim = cluster.coordinator().Describe().workers[1].pid;
    ExpectSame(Await(cluster.SubmitAndSignal(request_, 1, signal)), expected);
    EXPECT_NE(kill(victim, 0), 0);
  }
  const ClusterStatus after = cluster.coordinator().Describe();
  EXPECT_EQ(after.state, ClusterState::kReady);
  EXPECT_EQ(after.workers.size() + after.standby.size(), before.workers.size());
  EXPECT_EQ(after.free_pages, after.plan.pages);
}

TEST_P(Failures, ARequestThatKeepsKillingAWorkerFailsAlone) {
  TestCluster cluster(Launched(), {.launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  Request poison = RevealingRequest(2, 10, 8);
  poison.constraint = std::make_shared<Poison>(cluster.coordinator());
  std::future<Update> guilty = cluster.Submit(poison);
  ExpectSame(cluster.Run(request_), expected);
  EXPECT_THAT(Await(std::move(guilty)).status, FailsWith("brought down a worker"));
  ExpectSame(cluster.Run(request_), expected);
}

TEST_P(Failures, ACheckpointThatIsTruncatedIsNamedAndTheClusterRecoversOnceItIsWhole) {
  launcher_.review = [](Plan& /*plan*/, const LinkSpeed* /*links*/) {
    return Invalid("the rest cannot hold the model");
  };
  TestCluster cluster(Launched(), {.timeouts = {.recovery = 2s}, .launcher = &launcher_});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  const std::string bytes = ReadFile(model_);
  fs::resize_file(model_, 0);
  EXPECT_TRUE(Eventually([&] { return testing::Matches(FailsWith(model_.string()))(cluster.Run(request_).status); }));
  ASSERT_OK(ReplaceFile(model_, bytes));
  // The workers that had yet to touch the old file end when they do.
  Update again;
  EXPECT_TRUE(Eventually([&] { return (again = cluster.Run(request_)).status.ok(); }));
  ExpectSame(again, expected);
}

INSTANTIATE_TEST_SUITE_P(Cluster, Failures,
                         testing::Combine(testing::Values(Architecture::kDeepseek2, Architecture::kKimiK3),
                                          testing::Bool()),
                         [](const auto& run) {
                           return std::string(std::get<0>(run.param) == Architecture::kKimiK3 ? "K3" : "K2") +
                                  (std::get<1>(run.param) ? "Groups" : "Pipeline");
                         });

// The parameter is the number of workers in a stage.
class Partition : public testing::TestWithParam<int> {};

// To its peer, a stopped worker is cut off, while a coordinator with so long a timeout still counts on it. Links to
// 0.0.0.0 stay on loopback, but are treated as those of a network.
TEST_P(Partition, BetweenTwoWorkersIsNoticedAndCostsNoToken) {
  const TempDir folder;
  ClusterConfig config = GroupsFor(WriteTinyModel(folder.path()), "ab", GetParam());
  for (NodeConfig& node : config.nodes) node.address = "0.0.0.0";
  TestCluster cluster(config, {{.heartbeat = kEventually}});
  ASSERT_OK(cluster.Start());
  const Request request = RevealingRequest(1, 20, 12);
  const Update expected = cluster.Run(request);
  const int dialled = GetParam() == 1 ? 1 : 0;
  std::future<Update> result = cluster.SubmitAndSignal(request, dialled, SIGSTOP);
  EXPECT_TRUE(Eventually([&] { return cluster.coordinator().Describe().pauses > 0; }));
  cluster.worker(dialled).Signal(SIGCONT);
  ExpectSame(Await(std::move(result)), expected);
}

INSTANTIATE_TEST_SUITE_P(Cluster, Partition, testing::Values(1, 2));

}  // namespace
}  // namespace caravan::test
