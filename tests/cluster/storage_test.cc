// Where a cluster's weights are kept: on some nodes' disks only, on disk until they are needed, or converted.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/files/file.h"
#include "model/weights.h"
#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;
using namespace model;
using namespace proto;

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

// The parameter is the number of workers in a stage.
class ExpertCache : public testing::TestWithParam<int> {};

TEST_P(ExpertCache, AReadErrorFailsItsRequestAndTheClusterGoesOn) {
  const TempDir folder;
  GgufContents contents = TinyGguf({});
  std::ranges::stable_partition(contents.tensors,
                                [](const TensorData& t) { return !t.name.ends_with("_exps.weight"); });
  const fs::path path = WriteGguf(folder / "tiny", contents);
  const std::string bytes = ReadFile(path);
  const Request request = RevealingRequest(0, 40, 6);
  ClusterConfig config = GroupsFor(path, "ab", GetParam());
  const Update mapped = RunAlone(config, request);

  for (NodeConfig& node : config.nodes) node.expert_cache_bytes = 1'000'000;
  config.cache_dir = folder / "cache";
  config.cache_disk_bytes = 1 << 28;
  TestCluster cluster(config);
  ASSERT_OK(cluster.Start());
  ExpectSame(cluster.Run(request), mapped);
  EXPECT_TRUE(Eventually([&] {
    const auto cache = StatusJson(cluster.coordinator().Describe())["workers"][1]["expert_cache"];
    return cache["hits"] > 0 && cache["misses"] > 0 && cache["read_bytes"] > cache["bytes"];
  }));

  const Model model = Must(Checkpoint::Open(path)).model();
  fs::resize_file(path, std::get<RoutedMlp>(model.layers[1].feed_forward).experts[1].gate.values.offset);
  EXPECT_THAT(cluster.Run(request).status, FailsWith(path.string() + " ends before byte"));
  ASSERT_OK(Must(File::OpenToAppend(path)).Append(bytes.substr(fs::file_size(path))));
  ExpectSame(cluster.Run(request), mapped);

  ASSERT_OK(cluster.Run(RevealingRequest(1, 2 * kPageTokens, 4)).status);
  EXPECT_TRUE(Eventually([&] {
    // In the group, the second member has no heads and so no cache.
    return cluster.coordinator().Describe().workers[GetParam() == 1 ? 1 : 0].disk.written_bytes > 0;
  })) << "prompts no longer reach the disk";
}

INSTANTIATE_TEST_SUITE_P(Cluster, ExpertCache, testing::Values(1, 2));

// Three nodes with three layers of Kimi K3 each, and a coordinator with no weights at all.
class Shards : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REFERENCE_DATA();
    const Checkpoint checkpoint = Must(Checkpoint::Open(whole_));
    config_ = ConfigFor(FolderWithoutWeights("coordinator"), 3);
    for (int first = 0; NodeConfig & node : config_.nodes) {
      node.layers = {first, first + 3};
      node.model = FolderWithoutWeights(node.name);
      for (const Weight* weight : StageWeights(checkpoint.model(), *node.layers)) {
        const fs::path& shard = checkpoint.files()[weight->values.file].path;
        fs::copy_file(shard, node.model / shard.filename(), fs::copy_options::skip_existing);
      }
      first += 3;
    }
    for (TokenId& token : request_.prompt) token %= checkpoint.model().vocabulary;
    request_.sampling.top_logprobs = checkpoint.model().vocabulary;
  }

  fs::path FolderWithoutWeights(const std::string& name) const {
    fs::create_directory(folder_ / name);
    for (const char* file : {"config.json", "model.safetensors.index.json"}) fs::copy(whole_ / file, folder_ / name);
    return folder_ / name;
  }

  const fs::path whole_ = ReferencePath("fixtures/kimi-k3-tiny");
  const std::string shard_ = "model-00005-of-000012.safetensors";  // layer 4
  const TempDir folder_;
  ClusterConfig config_;
  Request request_ = RevealingRequest(0, 20, 6);
};

TEST_F(Shards, AWorkerNeedsOnlyItsOwn) {
  const Update expected = RunAlone(ConfigFor(whole_, 1), request_);
  ASSERT_EQ(expected.tokens.size(), 6);
  ExpectSame(RunAlone(config_, request_), expected);
  config_.nodes[0].launch = Launch::kLocal;
  config_.nodes[2].expert_cache_bytes = 200'000;
  ExpectSame(RunAlone(config_, request_), expected);
}

TEST_F(Shards, OneThatItsWorkerLacksIsRefusedByName) {
  fs::rename(folder_ / "n1" / shard_, folder_ / "n2" / shard_);
  EXPECT_THAT(TestCluster(config_).Start(),
              AllOf(FailsWith("worker n1-0"), FailsWith("n1/" + shard_ + " holds weights")));
}

TEST_F(Shards, OneThatNobodyHasOrThatIsCutShortIsRefusedByName) {
  config_.nodes[0].launch = config_.nodes[2].launch = Launch::kLocal;
  const auto open = [&](bool with_worker) {
    ClusterListener listener =
        Must(ClusterListener::Open(config_.cluster_listen, Credentials::Generate(), folder_.path()));
    std::optional<Program> worker;
    if (with_worker) {
      worker.emplace(std::vector<std::string>{"worker", "--join", listener.transport->address().ToString(), "--node",
                                              "n1", "--credentials", folder_.path()});
    }
    return listener.OpenCheckpoint(config_, config_.model, with_worker ? kEventually : std::chrono::seconds(0))
        .status();
  };
  EXPECT_THAT(open(false), FailsWith("node 'n1' has not reported"));
  const std::string bytes = ReadFile(folder_ / "n1" / shard_);
  fs::remove(folder_ / "n1" / shard_);
  EXPECT_THAT(open(true), FailsWith(shard_ + " is in neither"));
  WriteFile(folder_ / "n1" / shard_, bytes.substr(0, bytes.size() - 1));
  EXPECT_THAT(open(true), AllOf(FailsWith("node 'n1'"), FailsWith(shard_)));
}

TEST(Storage, PlanNamesEachWorkersFilesAndRunNeedsNoOthers) {
  const TempDir folder;
  WriteTinyModel(folder.path(), {.architecture = TinyModel::Architecture::kKimiK3, .mixed_formats = false, .parts = 6});
  const auto output = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin() + 1, folder / "cluster.yaml");
    Program program(std::move(arguments));
    EXPECT_OK(program.Outcome());
    return program.Output();
  };
  const std::vector<std::string> run{"run", "-p", "hello", "-n", "8", "--temp", "0", "--dense-type", "q8_0"};
  WriteFile(folder / "cluster.yaml", "model: .\ncontext: 256\nnodes: [{layers: 0-1}, {layers: 2-3}]");
  const std::string expected = output(run);
  EXPECT_THAT(output({"plan"}), HasSubstr("`dense_type: q8_0` would cut"));

  const nlohmann::json plan = nlohmann::json::parse(output({"plan", "--json"}));
  for (const nlohmann::json& worker : plan["workers"]) {
    EXPECT_LT(worker["files"].size(), 6);
    const fs::path own = folder / worker["node"].get<std::string>();
    fs::create_directory(own);
    for (const std::string file : worker["files"]) fs::copy(folder / file, own);
  }
  WriteFile(folder / "cluster.yaml",
            "model: node1\ncontext: 256\nnodes: [{layers: 0-1, model: node0}, {layers: 2-3, expert_cache: 2MB}]");
  EXPECT_EQ(output(run), expected);
  EXPECT_THAT(output({"plan"}), HasSubstr("node1-0 reads its"));
}

}  // namespace
}  // namespace caravan::test
