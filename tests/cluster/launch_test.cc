// `caravan plan`, `up` and `run`, as a user starts them.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/system/machine.h"
#include "coordinator/http/api_server.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace http;
using namespace text;

using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;

StatusOr<std::string> OutputOf(std::vector<std::string> arguments) {
  Program program(std::move(arguments));
  RETURN_IF_ERROR(program.Outcome());
  return program.Output();
}

// A zombie holds no memory, and whoever adopts an orphan may be slow to reap it.
bool HaveEnded(const std::vector<pid_t>& pids) {
  return std::ranges::all_of(pids, [](pid_t pid) { return ResidentBytes(pid) == 0; });
}

MATCHER(IsOneMessage, "is one line") { return arg.starts_with("caravan: ") && arg.find('\n') == arg.size() - 1; }

class Launching : public ::testing::Test {
 protected:
  Launching() { setenv("XDG_STATE_HOME", folder_.path().c_str(), 1); }

  std::string FileWithNodes(std::string_view nodes) const {
    WriteFile(folder_ / "cluster.yaml", fmt::format("model: tiny.gguf\ncontext: 256\nnodes: {}", nodes));
    return folder_ / "cluster.yaml";
  }

  Program Up(std::string_view nodes) const { return Program({"up", FileWithNodes(nodes), "--port", port_}); }

  // Returns once the cluster is in `state` and that many workers have joined.
  std::vector<pid_t> AwaitWorkers(std::string_view state, size_t count) const {
    std::vector<pid_t> pids;
    EXPECT_TRUE(Eventually([&] {
      const StatusOr<std::string> output = OutputOf({"status", "--json", "--url", url_});
      if (!output.ok()) return false;
      const Json status = Json::parse(*output);
      pids.clear();
      for (const Json& worker : status["workers"]) {
        if (!worker["pid"].is_null()) pids.push_back(worker["pid"]);
      }
      return status["state"] == state && pids.size() == count;
    }));
    return pids;
  }

  static std::string Refusal(std::vector<std::string> arguments) {
    Program program(std::move(arguments));
    EXPECT_THAT(program.Outcome(), FailsWith("exited with status"));
    EXPECT_EQ(program.Output(), "");
    EXPECT_THAT(program.Errors(), IsOneMessage());
    return program.Errors();
  }

  const TempDir folder_;
  const std::string model_ = WriteTinyModel(folder_.path());
  const std::string port_ = std::to_string(Must(ApiServer::Bind("127.0.0.1", 0))->port());
  const std::string url_ = "http://127.0.0.1:" + port_;
};

TEST_F(Launching, PlanPrintsJsonAndFlagsOverrideTheFile) {
  const std::string file =
      FileWithNodes("[{name: a, workers: 1, layers: 0-2}, {name: b, host: localhost, memory: 1GB}]");
  const Json plan = Json::parse(Must(OutputOf({"plan", file, "--json", "-c", "100", "--kv-type", "fp8"})));
  EXPECT_EQ(plan["context"], 100);
  ASSERT_EQ(plan["workers"].size(), 2);
  const Json& last = plan["workers"][1];
  EXPECT_EQ(last["name"], "b-0");
  EXPECT_EQ(last["node"], "b");
  EXPECT_EQ(last["stage"], 1);
  EXPECT_EQ(last["layers"], Json::parse("[3, 3]"));
  EXPECT_EQ(last["experts"], Json::parse("[0, 7]"));
  EXPECT_EQ(last["kv_type"], "fp8");
  EXPECT_GT(last["planned_bytes"], last["weight_bytes"]);
  EXPECT_THAT(Must(OutputOf({"plan", file})), AllOf(HasSubstr("a-0     0-2     0-7"), HasSubstr("1.0 GB")));
}

TEST_F(Launching, WhatCannotWorkGetsOneMessage) {
  EXPECT_THAT(Refusal({"up", "-m", model_, "--port", "0", "--memory", "10MB"}), HasSubstr("B short"));
  EXPECT_THAT(Refusal({"run", "-m", model_, "--workers", "5"}), HasSubstr("use fewer workers"));
  EXPECT_THAT(Refusal({"run", "-m", model_, "--temp", "warm"}), HasSubstr("--temp: 'warm' is not a number"));
  EXPECT_THAT(Refusal({"run", "-m", model_, "--draft-model", "d"}), HasSubstr("draft_model: "));
  EXPECT_THAT(Refusal({"run", model_}), HasSubstr("write -m"));
  EXPECT_THAT(Refusal({"run", "-m", model_, "Why is it?"}), HasSubstr("write -p"));
  EXPECT_THAT(Refusal({"run", FileWithNodes("[{model: hf://a/b}]")}),
              HasSubstr("yaml:3: model: 'hf://a/b' is not a path"));
  EXPECT_THAT(Refusal({"plan", FileWithNodes("[{name: pod-*}]")}), HasSubstr("is a pool"));
}

TEST_F(Launching, ATakenPortIsReportedBeforeTheModelIsLookedFor) {
  const auto holder = Must(ApiServer::Bind("127.0.0.1", 0));
  const std::string port = std::to_string(holder->port());
  const std::string absent = folder_ / "absent.gguf";
  EXPECT_THAT(Refusal({"up", "-m", absent, "--port", port}), HasSubstr(":" + port));
  EXPECT_THAT(Refusal({"up", "-m", absent, "--port", "0", "--cluster-listen", "127.0.0.1:" + port}),
              HasSubstr(":" + port));
}

TEST_F(Launching, AWrongPromptIsReportedBeforeTheModelIsLookedFor) {
  const std::string absent = folder_ / "absent.gguf";
  EXPECT_THAT(Refusal({"run", "-m", absent, "-p", "-"}), HasSubstr("standard input is empty"));
  EXPECT_THAT(Refusal({"run", "-m", absent, "-p", "caf\xe9"}), HasSubstr("UTF-8"));
  EXPECT_THAT(Refusal({"run", "-m", absent, "--system", "caf\xe9"}), HasSubstr("--system: "));
}

TEST_F(Launching, AWorkerThatCannotLoadGetsOneMessage) {
  EXPECT_THAT(Refusal({"run", FileWithNodes("[{name: a}, {name: b, model: absent.gguf}]"), "-p", "hi"}),
              AllOf(HasSubstr("b-0"), HasSubstr("absent.gguf")));
}

TEST_F(Launching, RunAnswersAlikeOnAnyNumberOfWorkers) {
  const auto answer = [&](const char* workers) {
    return Must(OutputOf({"run", "-m", model_, "--workers", workers, "-p", "hi", "-n", "16", "--seed", "1"}));
  };
  const std::string alone = answer("1");
  EXPECT_GT(alone.size(), 8);
  EXPECT_EQ(answer("3"), alone);
}

TEST_F(Launching, AWorkerThatDiesIsRestartedAndTheOthersStay) {
  Program up = Up("[{name: a, workers: 2}]");
  std::vector<pid_t> pids = AwaitWorkers("ready", 2);
  const pid_t other = pids.at(0);
  for (int round = 0; round < 3; ++round) {
    const pid_t lost = pids.at(1);
    kill(lost, SIGKILL);
    EXPECT_TRUE(Eventually([&] { return (pids = AwaitWorkers("ready", 2)).at(1) != lost; }));
    EXPECT_EQ(pids.at(0), other);
  }
}

TEST_F(Launching, ACommandWithAClusterOfItsOwnFailsWhenAWorkerDies) {
  Program bench({"bench", FileWithNodes("[{name: a, workers: 2}]"), "--port", port_, "-p", "8", "-r", "1000"});
  const std::vector<pid_t> pids = AwaitWorkers("ready", 2);
  kill(pids.at(1), SIGKILL);
  EXPECT_THAT(bench.Outcome(), FailsWith(fmt::format("caravan: worker a-1 (pid {}) was ended by signal 9", pids[1])));
  EXPECT_TRUE(HaveEnded(pids));
}

TEST_F(Launching, AWorkerThatIsKilledDuringTheStartIsReportedWithItsSignal) {
  Program up = Up("[{name: a, workers: 2}, {name: late, launch: external}]");
  const std::vector<pid_t> pids = AwaitWorkers("starting", 2);
  kill(pids.at(1), SIGKILL);
  EXPECT_THAT(up.Outcome(), FailsWith(fmt::format("caravan: worker a-1 (pid {}) was ended by signal 9", pids[1])));
}

TEST_F(Launching, DownStopsTheClusterAndFreesItsPort) {
  for (int round = 0; round < 2; ++round) {
    Program up = Up("[{workers: 2}]");
    const std::vector<pid_t> pids = AwaitWorkers("ready", 2);
    EXPECT_OK(OutputOf({"down", "--url", url_}));
    EXPECT_OK(up.Outcome());
    EXPECT_TRUE(HaveEnded(pids));
  }
}

class Signalled : public Launching, public ::testing::WithParamInterface<int> {
 protected:
  void ExpectNothingLeft(Program& up, const std::vector<pid_t>& pids) const {
    kill(pids.at(0), SIGSTOP);  // so that it cannot leave of its own accord
    up.Signal(GetParam());
    if (GetParam() == SIGKILL) {
      EXPECT_TRUE(Eventually([&] { return HaveEnded(pids); }));
      return;
    }
    EXPECT_OK(up.Outcome());
    EXPECT_TRUE(HaveEnded(pids));
    EXPECT_TRUE(std::filesystem::is_empty(folder_ / "caravan/credentials"));
  }
};

TEST_P(Signalled, WhileStartingLeavesNoWorker) {
  Program up = Up("[{workers: 2}, {name: late, launch: external}]");
  ExpectNothingLeft(up, AwaitWorkers("starting", 2));
}

TEST_P(Signalled, WhileServingLeavesNoWorker) {
  Program up = Up("[{workers: 2}]");
  ExpectNothingLeft(up, AwaitWorkers("ready", 2));
}

INSTANTIATE_TEST_SUITE_P(Up, Signalled, ::testing::Values(SIGINT, SIGTERM, SIGKILL));

}  // namespace
}  // namespace caravan::test
