// A request's logits do not depend on how the cluster is arranged, or on what else it does.
#include <gtest/gtest.h>

#include <array>

#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;

struct Subject {
  const char* name;
  TinyModel::Architecture architecture;
  Precision precision;
  int members = 1;  // of each stage
};

void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

struct Arrangement {
  int stages;
  int threads;
  int chunk_tokens;
  bool short_of_pages;
};

constexpr int kNewTokens = 12;

// Most of these reach the end of a page while they generate.
constexpr std::array kPromptTokens{60, 57, 1, 63, 64, 2, 130, 55, 17, 33, 62, 59, 7, 65, 58, 3};

constexpr std::array<Arrangement, 6> kArrangements{
    {{1, 1, 512, false}, {1, 3, 19, false}, {2, 2, 512, false}, {4, 1, 16, false}, {2, 1, 1, false}, {4, 1, 48, true}}};

class SameTokens : public testing::TestWithParam<Subject> {
 protected:
  ClusterConfig Config(const Arrangement& arrangement) const {
    ClusterConfig config = ConfigFor(model_, arrangement.stages * GetParam().members, arrangement.threads);
    config.workers_per_stage = GetParam().members;
    config.precision = GetParam().precision;
    config.chunk_tokens = arrangement.chunk_tokens;
    config.cache_tokens = arrangement.short_of_pages ? config.context : 4096;
    return config;
  }

  TempDir folder_;
  std::filesystem::path model_ = WriteTinyModel(folder_.path(), {.architecture = GetParam().architecture});
};

TEST_P(SameTokens, AloneOrAmongFifteenOthersOnAnyArrangement) {
  std::vector<Request> requests;
  std::vector<Update> alone;
  {
    TestCluster cluster(Config(kArrangements.front()));
    ASSERT_OK(cluster.Start());
    for (const int prompt_tokens : kPromptTokens) {
      const Request& request =
          requests.emplace_back(RevealingRequest(static_cast<int>(alone.size()), prompt_tokens, kNewTokens));
      const Update& result = alone.emplace_back(cluster.Run(request));
      ASSERT_OK(result.status);
      ASSERT_EQ(result.tokens.size(), kNewTokens);
      ASSERT_EQ(result.tokens.back().top.size(), kTinyVocabulary);
      ASSERT_EQ(result.prompt_scores.size(), request.score_prompt ? prompt_tokens - 1 : 0);
    }
  }

  for (const Arrangement& arrangement : kArrangements) {
    if (GetParam().members > 1 && arrangement.chunk_tokens == 1) continue;  // it only takes long
    SCOPED_TRACE(fmt::format("{} stages of {} threads, chunks of {}", arrangement.stages, arrangement.threads,
                             arrangement.chunk_tokens));
    TestCluster cluster(Config(arrangement));
    ASSERT_OK(cluster.Start());
    std::vector<std::future<Update>> results;
    results.reserve(requests.size());
    for (const Request& request : requests) results.push_back(cluster.Submit(request));
    for (size_t i = 0; i < results.size(); ++i) {
      SCOPED_TRACE(fmt::format("request {}", i));
      ExpectSame(Await(std::move(results[i])), alone[i]);
    }
    EXPECT_EQ(cluster.coordinator().Describe().preemptions > 0, arrangement.short_of_pages);
    ExpectSame(cluster.Run(requests.front()), alone.front());
  }
}

TEST(SameLogits, KimiK3CutBeforeEachLayerInTurn) {
  const TempDir folder;
  constexpr int kLayers = 6;
  const auto model =
      WriteTinyModel(folder.path(), {.architecture = TinyModel::Architecture::kKimiK3, .layers = kLayers});
  const Request request = RevealingRequest(0, 20, 4);
  const Update uncut = RunAlone(ConfigFor(model, 1), request);
  for (int cut = 1; cut < kLayers; ++cut) {
    SCOPED_TRACE(cut);
    ClusterConfig config = ConfigFor(model, 2);
    config.nodes[0].layers = {0, cut};
    config.nodes[1].layers = {cut, kLayers};
    ExpectSame(RunAlone(config, request), uncut);
  }
}

INSTANTIATE_TEST_SUITE_P(Cluster, SameTokens,
                         testing::Values(Subject{"KimiFast", TinyModel::Architecture::kDeepseek2, Precision::kFast},
                                         Subject{"KimiFloat", TinyModel::Architecture::kDeepseek2, Precision::kFloat},
                                         Subject{"KimiK3Fast", TinyModel::Architecture::kKimiK3, Precision::kFast},
                                         Subject{"KimiInPairs", TinyModel::Architecture::kDeepseek2, Precision::kFast,
                                                 2},
                                         Subject{"LlamaFast", TinyModel::Architecture::kLlama, Precision::kFast}));

}  // namespace
}  // namespace caravan::test
