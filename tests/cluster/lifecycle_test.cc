// How a cluster starts, serves, loses workers and stops.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <sched.h>

#include <csignal>

#include "base/system/machine.h"
#include "model/checkpoint.h"
#include "proto/transport/transport.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace proto;

using std::chrono::milliseconds;
using testing::AllOf;

class Cluster : public testing::Test {
 protected:
  TempDir folder_;
  std::filesystem::path model_ = WriteTinyModel(folder_.path());
  Request request_ = RevealingRequest(0, 58, 12);
};

TEST_F(Cluster, ReportsItsWorkersAndDismissesThem) {
  TestCluster cluster(ConfigFor(model_, 2));
  EXPECT_THAT(cluster.Run(request_).status, FailsWith("starting: waiting for worker n0-0 on node n0"));
  EXPECT_TRUE(StatusJson(cluster.coordinator().Describe())["workers"][0]["pid"].is_null());
  ASSERT_OK(cluster.Start());
  ASSERT_OK(cluster.Run(request_).status);

  const nlohmann::ordered_json status = StatusJson(cluster.coordinator().Describe());
  EXPECT_EQ(status["state"], "ready");
  EXPECT_EQ(status["loaded"], 1.0);
  for (int i = 0; i < 2; ++i) {
    const nlohmann::ordered_json& worker = status["workers"][i];
    EXPECT_EQ(worker["pid"], cluster.worker(i).pid());
    EXPECT_GT(worker["resident_bytes"], worker["weight_bytes"]);
    EXPECT_GT(worker["busy_seconds"], 0);
  }

  const auto stop = [&](int /*tokens*/) { cluster.coordinator().Stop(OkStatus()); };
  EXPECT_THAT(Await(cluster.Submit(request_, stop)).status, FailsWith("the cluster is stopping"));
  EXPECT_OK(cluster.worker(0).Outcome());
  EXPECT_OK(cluster.worker(1).Outcome());
}

TEST_F(Cluster, ScoresAPromptWithoutGeneratingAndStopsAtAStopToken) {
  TestCluster cluster(ConfigFor(model_, 2));
  ASSERT_OK(cluster.Start());
  const Update whole = cluster.Run(request_);
  ASSERT_EQ(whole.tokens.size(), 12);

  request_.stop_tokens = {whole.tokens[0].token};
  ExpectSame(cluster.Run(request_),
             {.prompt_scores = whole.prompt_scores, .tokens = {whole.tokens[0]}, .finish = FinishReason::kStop});
  request_.max_new_tokens = 0;
  ExpectSame(cluster.Run(request_),
             {.prompt_scores = whole.prompt_scores, .tokens = {}, .finish = FinishReason::kLength});
}

TEST_F(Cluster, ACancelledRequestHandsItsPagesToTheNextWhileItsStepsAreInFlight) {
  ClusterConfig config = ConfigFor(model_, 3);
  config.cache_tokens = config.context;
  config.chunk_tokens = 16;
  TestCluster cluster(config);
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);

  // Scoring makes the first update come during the prompt; otherwise it comes with the first token.
  for (const bool in_prefill : {true, false}) {
    Request hog = RevealingRequest(1, 150, 40);
    hog.score_prompt = in_prefill;
    std::promise<RequestId> id;
    const auto cancel = [&cluster, known = id.get_future().share()](const Update& update) {
      EXPECT_FALSE(update.finish);
      cluster.coordinator().Cancel(known.get());
    };
    id.set_value(Must(cluster.coordinator().Submit(hog, cancel)));
    ExpectSame(cluster.Run(request_), expected);
    const ClusterStatus status = cluster.coordinator().Describe();
    EXPECT_EQ(status.free_pages, status.plan.pages);
  }
}

TEST_F(Cluster, AStreamOutlivesTheLossOfEachWorkerInTurn) {
  TestCluster cluster(ConfigFor(model_, 3));
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  for (const int victim : {1, 0, 2, 1}) {
    SCOPED_TRACE(victim);
    std::future<Update> result = cluster.SubmitAndSignal(request_, victim, SIGKILL);
    cluster.AwaitAbsence(victim);
    EXPECT_EQ(cluster.coordinator().Describe().state, ClusterState::kRecovering);
    std::future<Update> latecomer = cluster.Submit(request_);
    cluster.StartWorker(victim);
    ExpectSame(Await(std::move(result)), expected);
    ExpectSame(Await(std::move(latecomer)), expected);
    const ClusterStatus status = cluster.coordinator().Describe();
    for (int i = 0; i < 3; ++i) EXPECT_EQ(status.workers.at(i).pid, cluster.worker(i).pid());
  }
}

TEST_F(Cluster, AWorkerThatWakesAfterItWasReplacedChangesNothing) {
  TestCluster cluster(ConfigFor(model_, 3), {{.heartbeat = milliseconds(4000)}});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  std::future<Update> result = cluster.SubmitAndSignal(request_, 1, SIGSTOP);
  cluster.AwaitAbsence(1);
  const std::unique_ptr<Program> sleeper = cluster.StartWorker(1);
  ASSERT_TRUE(Must(cluster.coordinator().WaitUntilReady(kEventually)));
  sleeper->Signal(SIGCONT);
  ExpectSame(Await(std::move(result)), expected);
  EXPECT_THAT(sleeper->Outcome(), FailsWith("has taken this one's place"));
  ExpectSame(cluster.Run(request_), expected);
}

TEST_F(Cluster, RequestsFailWithTheNodesNameUntilALostWorkerReturns) {
  TestCluster cluster(ConfigFor(model_, 2), {{.recovery = milliseconds(300)}});
  ASSERT_OK(cluster.Start());
  const Update expected = cluster.Run(request_);
  const Status failure = Await(cluster.SubmitAndSignal(request_, 1, SIGKILL)).status;
  EXPECT_THAT(failure, FailsWith("node n1, while serving: it has exited"));
  EXPECT_EQ(failure.code(), StatusCode::kUnavailable);
  EXPECT_EQ(cluster.Run(request_).status, failure);

  cluster.StartWorker(1);
  ASSERT_TRUE(Must(cluster.coordinator().WaitUntilReady(kEventually)));
  ExpectSame(cluster.Run(request_), expected);
}

TEST_F(Cluster, WithoutALauncherALaunchedWorkerThatFallsSilentStopsTheCluster) {
  ClusterConfig config = ConfigFor(model_, 2);
  config.nodes[1].launch = Launch::kLocal;
  TestCluster cluster(config, {{.heartbeat = milliseconds(4000)}});
  ASSERT_OK(cluster.Start());
  EXPECT_THAT(Await(cluster.SubmitAndSignal(request_, 1, SIGSTOP)).status,
              FailsWith("n1, while serving: it has been silent"));
  EXPECT_EQ(cluster.coordinator().Describe().state, ClusterState::kStopping);
  cluster.worker(1).Signal(SIGCONT);
  EXPECT_OK(cluster.worker(1).Outcome());
  EXPECT_FALSE(cluster.worker(0).HasEnded());
}

TEST_F(Cluster, AWorkerWhoseCheckpointIsTruncatedNamesTheFile) {
  TestCluster cluster(ConfigFor(model_, 1), {{.recovery = milliseconds(0)}});
  ASSERT_OK(cluster.Start());
  std::filesystem::resize_file(model_, 0);
  EXPECT_THAT(cluster.Run(request_).status, FailsWith("node n0"));
  EXPECT_THAT(cluster.worker(0).Outcome(), FailsWith(model_.string()));
}

TEST_F(Cluster, AWorkerThatNeverJoinsIsNamed) {
  TestCluster cluster(ConfigFor(model_, 1), {{.join = milliseconds(200)}});
  EXPECT_THAT(cluster.coordinator().WaitUntilReady(kEventually), FailsWith("node n0 has not joined in 0.2 s"));
}

TEST_F(Cluster, AWorkerThatJoinsAndFallsSilentIsNamedWithItsPhase) {
  TestCluster cluster(ConfigFor(model_, 1), {{.heartbeat = milliseconds(200)}});
  const std::unique_ptr<Transport> silent = Must(Transport::Listen({"127.0.0.1", 0}, cluster.credentials()));
  silent->Send(Must(silent->Dial(cluster.coordinator().address())),
               Hello{.version = std::string(ClusterVersion()), .node = "n0", .address = silent->address()});
  EXPECT_TRUE(Eventually([&] {
    silent->Next(std::chrono::steady_clock::now() + milliseconds(10));
    return !cluster.coordinator().WaitUntilReady({}).ok();
  }));
  EXPECT_THAT(cluster.coordinator().WaitUntilReady({}), FailsWith("node n0, while loading: it has been silent"));
}

TEST_F(Cluster, ANodeWithAnotherCheckpointOrNoneStopsTheStart) {
  const TempDir elsewhere;
  ClusterConfig config = ConfigFor(model_, 2);
  config.nodes[1].model = elsewhere / "tiny.gguf";
  EXPECT_THAT(TestCluster(config).Start(),
              AllOf(FailsWith("node n1, while loading"), FailsWith(config.nodes[1].model)));
  WriteTinyModel(elsewhere.path(), {.seed = 2});
  EXPECT_THAT(TestCluster(config).Start(), FailsWith("differs from the coordinator's checkpoint"));
  WriteTinyModel(elsewhere.path());
  EXPECT_OK(TestCluster(config).Start());
}

TEST_F(Cluster, AWorkerStartedByHandComputesOnItsNodesCpus) {
  if (AllowedCpus().size() < 2) GTEST_SKIP() << "there is only one CPU";
  ClusterConfig config = ConfigFor(model_, 1, 2);
  config.nodes[0].cpus = {AllowedCpus().back()};
  TestCluster cluster(config);
  ASSERT_OK(cluster.Start());
  int pinned = 0;
  for (const auto& task : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", cluster.worker(0).pid()))) {
    cpu_set_t cpus;
    if (sched_getaffinity(std::stoi(task.path().filename()), sizeof(cpus), &cpus) != 0) continue;
    if (CPU_COUNT(&cpus) == 1 && CPU_ISSET(config.nodes[0].cpus[0], &cpus)) ++pinned;
  }
  EXPECT_GE(pinned, 2);
}

TEST_F(Cluster, ATakenPortIsRefused) {
  ClusterConfig config = ConfigFor(model_, 1);
  TestCluster first(config);
  config.cluster_listen = first.coordinator().address();
  EXPECT_THAT(ClusterListener::Open(config.cluster_listen, Credentials::Generate(), folder_.path()),
              FailsWith("cluster_listen: cannot listen on " + config.cluster_listen.ToString()));
  EXPECT_OK(first.Start());
}

TEST_F(Cluster, AWorkerThatDoesNotBelongIsToldWhyAndDisturbsNothing) {
  TestCluster cluster(ConfigFor(model_, 1));
  ASSERT_OK(cluster.Start());
  EXPECT_THAT(Program(cluster.WorkerArguments("n7")).Outcome(), FailsWith("no node \"n7\""));
  EXPECT_THAT(Program(cluster.WorkerArguments("n0")).Outcome(), FailsWith("has already joined"));

  std::vector<std::string> stranger = cluster.WorkerArguments("n0");
  stranger.back() = folder_.path();
  EXPECT_THAT(Program(stranger).Outcome(), FailsWith("has no credentials"));
  const SecretFile file = Must(SecretFile::Publish(
      Credentials::Generate(), folder_.path(), cluster.coordinator().address().port, SecretFile::Lifetime::kThisRun));
  EXPECT_THAT(Program(stranger).Outcome(), FailsWith("another cluster's"));
  EXPECT_OK(cluster.Run(request_).status);
}

TEST_F(Cluster, AWorkerWaitsForItsCoordinatorAndOutlivesIt) {
  const std::string address = FreeAddress().ToString();
  Program worker({"worker", "--join", address, "--node", "local", "--credentials", folder_.path()});
  const auto says = [](const Program& program, std::string_view text) {
    return Eventually([&] { return program.Errors().find(text) != std::string::npos; });
  };
  ASSERT_TRUE(says(worker, "waiting for a coordinator"));
  for (const int signal : {SIGKILL, SIGTERM}) {
    Program coordinator({"coordinator", "-m", model_, "--threads", "1", "--port", "0", "--cluster-listen", address,
                         "--credentials", folder_.path()});
    ASSERT_TRUE(says(coordinator, "ready at")) << coordinator.Errors();
    coordinator.Signal(signal);
    EXPECT_EQ(coordinator.Outcome().ok(), signal == SIGTERM);
  }
  EXPECT_TRUE(says(worker, "which it already holds"));
  EXPECT_FALSE(worker.HasEnded());
  worker.Signal(SIGTERM);
  EXPECT_OK(worker.Outcome());
}

}  // namespace
}  // namespace caravan::test
