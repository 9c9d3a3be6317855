// Worker processes whose activations travel over NCCL: a fake one between CPUs, and the real one on a GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>

#include "kernels/cuda/device.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "worker/nccl/communicators.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace kernels;
using namespace plan;
using namespace worker;

namespace fs = std::filesystem;

// Sets environment variables for the workers that a test starts, and restores them afterwards.
class Environment {
 public:
  Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;

  ~Environment() {
    for (const auto& [name, value] : before_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void Set(const std::string& name, const std::string& value) {
    const char* const before = std::getenv(name.c_str());
    before_.emplace(name, before == nullptr ? std::nullopt : std::optional<std::string>(before));
    setenv(name.c_str(), value.c_str(), 1);
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

class NcclWorkers : public testing::Test {
 protected:
  // `routes` has a letter for each worker: n if it has NCCL.
  std::unique_ptr<TestCluster> NewCluster(std::string_view routes, int members) {
    const std::string layout = std::string("abcdefgh").substr(0, routes.size());
    auto cluster =
        std::make_unique<TestCluster>(GroupsFor(model_, layout, members), CoordinatorOptions{}, [&](Plan& plan) {
          for (size_t i = 0; i < routes.size(); ++i) {
            StageSpec& spec = plan.workers[i].spec;
            spec.nccl = routes[i] == 'n';
            spec.device = device_;
            if (device_ == DeviceKind::kCuda) spec.share.balance_shared_expert = false;
          }
        });
    for (int i = 0; i < std::ssize(routes); ++i) StartWorker(*cluster, i);
    return cluster;
  }

  // NCCL lets two ranks share a GPU only if it takes them for different machines.
  void StartWorker(TestCluster& cluster, int index) {
    environment_.Set("NCCL_HOSTID", fmt::format("worker-{}", index));
    cluster.StartWorker(index);
  }

  // Several requests at once, so that steps of different sizes follow each other closely.
  std::vector<Update> Serve(std::string_view routes, int members) {
    const std::unique_ptr<TestCluster> cluster = NewCluster(routes, members);
    EXPECT_OK(cluster->Start());
    std::vector<std::future<Update>> running;
    for (const int seed : {0, 1, 2}) running.push_back(cluster->Submit(RevealingRequest(seed, 9 + 20 * seed, 6)));
    std::vector<Update> results;
    for (std::future<Update>& result : running) results.push_back(Await(std::move(result)));
    return results;
  }

  static void ExpectAllSame(const std::vector<Update>& got, const std::vector<Update>& expected) {
    for (size_t i = 0; i < expected.size(); ++i) ExpectSame(got[i], expected[i]);
  }

  void ExpectRecoveryFromTheLossOf(int victim, std::string_view routes, int members) {
    const std::unique_ptr<TestCluster> cluster = NewCluster(routes, members);
    ASSERT_OK(cluster->Start());
    const Request request = RevealingRequest(1, 20, 12);
    const Update expected = cluster->Run(request);
    std::future<Update> interrupted = cluster->SubmitAndSignal(request, victim, SIGKILL);
    cluster->AwaitAbsence(victim);
    StartWorker(*cluster, victim);
    ExpectSame(Await(std::move(interrupted)), expected);
    for (int i = 0; i < std::ssize(routes); ++i)
      EXPECT_FALSE(cluster->worker(i).HasEnded()) << cluster->worker(i).Errors();
  }

  TempDir folder_;
  // Its activations widen from stage to stage, and its groups make every kind of exchange.
  fs::path model_ = WriteTinyModel(folder_.path(), {.architecture = TinyModel::Architecture::kKimiK3});
  DeviceKind device_ = DeviceKind::kCpu;
  Environment environment_;
};

class FakeNcclWorkers : public NcclWorkers {
 protected:
  FakeNcclWorkers() {
    LookFirstIn(CARAVAN_FAKE_NCCL);
    environment_.Set("FAKE_NCCL_FOLDER", rendezvous_folder_.path());
  }

  void LookFirstIn(const std::string& folder) {
    const char* const others = std::getenv("LD_LIBRARY_PATH");
    environment_.Set("LD_LIBRARY_PATH", others == nullptr ? folder : folder + ":" + others);
  }

  // Returns how many communicators have carried more than their warm-up since the last call.
  int TakeCommunicatorsUsed() {
    int used = 0;
    for (const fs::path& communicator : fs::directory_iterator(rendezvous_folder_.path())) {
      used += exists(communicator / "0-1-1.wanted") ? 1 : 0;
      remove_all(communicator);
    }
    return used;
  }

  TempDir rendezvous_folder_;
};

TEST_F(FakeNcclWorkers, APipelineGivesTheBitsOfOneWorkerWhicheverStagesHaveNccl) {
  const std::vector<Update> expected = Serve("n", 1);
  ExpectAllSame(Serve("nnnn", 1), expected);
  EXPECT_EQ(TakeCommunicatorsUsed(), 3);
  ExpectAllSame(Serve("-nn-", 1), expected);
  EXPECT_EQ(TakeCommunicatorsUsed(), 1);
}

TEST_F(FakeNcclWorkers, AGroupGivesTheBitsOfTheOtherRoutes) {
  const std::vector<Update> expected = Serve("nn-", 3);
  EXPECT_EQ(TakeCommunicatorsUsed(), 0);
  ExpectAllSame(Serve("nnn", 3), expected);
  EXPECT_EQ(TakeCommunicatorsUsed(), 1);
}

TEST_F(FakeNcclWorkers, APipelineOfGroupsGivesTheBitsOfTheOtherRoutes) {
  const std::vector<Update> expected = Serve("--", 2);
  ExpectAllSame(Serve("nnnn", 2), expected);
  EXPECT_EQ(TakeCommunicatorsUsed(), 3);
  ExpectAllSame(Serve("n-nn", 2), expected);
  EXPECT_EQ(TakeCommunicatorsUsed(), 2);
}

TEST_F(FakeNcclWorkers, AKilledStageIsReplacedOverNewCommunicators) {
  ExpectRecoveryFromTheLossOf(1, "nnn", 1);
  EXPECT_EQ(TakeCommunicatorsUsed(), 2 * 2);
}

TEST_F(FakeNcclWorkers, AKilledMemberIsReplacedOverNewCommunicators) {
  for (const int victim : {0, 3}) {
    ExpectRecoveryFromTheLossOf(victim, "nnnn", 2);
    EXPECT_EQ(TakeCommunicatorsUsed(), 2 * 3);
  }
}

TEST_F(FakeNcclWorkers, AVariableThatWouldMakeNcclHangIsRefused) {
  environment_.Set("NCCL_COMM_BLOCKING", "1");
  EXPECT_THAT(NewCluster("nn", 1)->Start(), FailsWith("with NCCL_COMM_BLOCKING set"));
  environment_.Set("NCCL_COMM_ID", "127.0.0.1:1");
  EXPECT_THAT(NewCluster("nn", 1)->Start(), FailsWith("with NCCL_COMM_ID set"));
}

TEST_F(FakeNcclWorkers, ALibraryThatIsTooOldOrDoesNotLoadIsOneClearError) {
  environment_.Set("FAKE_NCCL_VERSION", "22501");
  EXPECT_THAT(NewCluster("nn", 1)->Start(), FailsWith("`gpu_link: nccl` needs NCCL 2.26 or later, but this is 2.25"));

  std::ofstream(folder_ / "libnccl.so.2") << "not a library";
  LookFirstIn(folder_.path());
  EXPECT_THAT(NewCluster("nn", 1)->Start(), FailsWith("needs NCCL 2.26 or later, but it cannot be loaded"));
  EXPECT_OK(NewCluster("--", 1)->Start());
}

TEST_F(FakeNcclWorkers, EmulatedCudaGroupsInAPipelineGiveTheBitsOfTheOtherRoutes) {
  if (!CARAVAN_EMULATED) GTEST_SKIP() << "needs a build with CARAVAN_CUDA=EMULATED";
  device_ = DeviceKind::kCuda;
  const auto run = [&](std::string_view routes) {
    const std::unique_ptr<TestCluster> cluster = NewCluster(routes, 2);
    EXPECT_OK(cluster->Start());
    return cluster->Run(RevealingRequest(1, 5, 4));  // enough steps for graphs to replay
  };
  ExpectSame(run("nnnn"), run("--"));
  EXPECT_EQ(TakeCommunicatorsUsed(), 3);
}

class NcclOnOneGpu : public NcclWorkers {
 protected:
  void SetUp() override {
    if (CARAVAN_EMULATED) GTEST_SKIP() << "NCCL cannot use an emulated GPU";
    if (const Status gpus = ProbeGpus().status(); !gpus.ok()) GTEST_SKIP() << gpus;
    if (const Status library = nccl::Require(); !library.ok()) GTEST_SKIP() << library;
    device_ = DeviceKind::kCuda;
    environment_.Set("NCCL_SOCKET_IFNAME", "lo");
    environment_.Set("NCCL_IB_DISABLE", "1");
  }
};

TEST_F(NcclOnOneGpu, TwoStagesGiveTheBitsOfOneWorkerOverNcclAndOverGrpc) {
  const std::vector<Update> expected = Serve("-", 1);
  ExpectAllSame(Serve("--", 1), expected);
  ExpectAllSame(Serve("nn", 1), expected);
}

TEST_F(NcclOnOneGpu, GroupsGiveTheBitsOfTheOtherRoutes) {
  ExpectAllSame(Serve("nnn", 3), Serve("---", 3));
  ExpectAllSame(Serve("nnnn", 2), Serve("----", 2));
}

TEST_F(NcclOnOneGpu, AKilledPeerIsReplaced) {
  for (const int members : {1, 2}) {
    for (const int victim : {0, 1}) ExpectRecoveryFromTheLossOf(victim, "nn", members);
  }
}

}  // namespace
}  // namespace caravan::test
