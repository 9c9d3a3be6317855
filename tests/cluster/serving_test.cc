// Masks, drafts and the prompt cache, on their way through real workers.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "tests/cluster/test_cluster.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace coordinator;

using Architecture = TinyModel::Architecture;

// At output position p, it allows the tokens that are congruent to p modulo `period`.
class Cycle final : public Constraint {
 public:
  using Hook = std::function<void(int position)>;

  explicit Cycle(int period, Hook on_mask = {}, int position = 0)
      : period_(period), on_mask_(std::move(on_mask)), position_(position) {}

  std::shared_ptr<const Constraint> After(TokenId token) const override {
    return token % period_ == position_ % period_ ? std::make_shared<Cycle>(period_, on_mask_, position_ + 1) : nullptr;
  }

  bool IsFree() const override { return false; }

  std::shared_ptr<const TokenMask> Allowed() const override {
    if (on_mask_) on_mask_(position_);
    TokenMask mask{std::vector<uint32_t>(TokenMask::WordsFor(kTinyVocabulary))};
    for (TokenId token = position_ % period_; token < kTinyVocabulary; token += period_) mask.Add(token);
    return std::make_shared<TokenMask>(std::move(mask));
  }

 private:
  int period_;
  Hook on_mask_;
  int position_;
};

ClusterConfig Plain(ClusterConfig config) {
  config.prefix_cache = false;
  config.speculation = false;
  return config;
}

Request Unscored(int prompt_tokens, int new_tokens) { return RevealingRequest(1, prompt_tokens, new_tokens); }

std::filesystem::path LargestFileIn(const std::filesystem::path& folder) {
  std::pair<uintmax_t, std::filesystem::path> largest;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) largest = std::max(largest, {entry.file_size(), entry.path()});
  }
  return largest.second;
}

// Two stages: of lone workers with Kimi K2, and of groups with Kimi K3.
class Serving : public testing::TestWithParam<int> {
 protected:
  Serving() { config_.context = 512; }

  bool recurrent() const { return GetParam() == 2; }

  TempDir folder_;
  std::filesystem::path model_ =
      WriteTinyModel(folder_.path(), {.architecture = recurrent() ? Architecture::kKimiK3 : Architecture::kDeepseek2});
  ClusterConfig config_ = GroupsFor(model_, recurrent() ? "aabc" : "ab", GetParam());
};

TEST_P(Serving, EachStreamKeepsToItsOwnMasks) {
  TestCluster cluster(config_);
  ASSERT_OK(cluster.Start());
  const Update unmasked = cluster.Run(Unscored(20, 16));
  std::vector<std::future<Update>> results;
  for (int period = 1; period <= 5; ++period) {
    Request request = Unscored(20, 16);
    // Slow enough that several threads share a step's masks.
    request.constraint =
        std::make_shared<Cycle>(period, [](int) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
    results.push_back(cluster.Submit(request));
  }
  ExpectSame(Await(std::move(results[0])), unmasked);
  for (int period = 2; period <= 5; ++period) {
    const Update result = Await(std::move(results[period - 1]));
    ASSERT_EQ(result.tokens.size(), 16) << result.status;
    for (int i = 0; i < 16; ++i) EXPECT_EQ(result.tokens[i].token % period, i % period);
  }
}

TEST_P(Serving, AWorkerIsReplacedWhileTheLastStageWaitsForASlowMask) {
  TestCluster cluster(config_);
  ASSERT_OK(cluster.Start());
  Request request = Unscored(20, 10);
  request.constraint = std::make_shared<Cycle>(3);
  const Update expected = cluster.Run(request);

  std::atomic<bool> reached = false;
  std::promise<void> release;
  request.constraint = std::make_shared<Cycle>(3, [&reached, released = release.get_future().share()](int position) {
    if (position == 5 && !reached.exchange(true)) released.wait();
  });
  std::future<Update> result = cluster.Submit(request);
  EXPECT_TRUE(Eventually([&] { return reached.load(); }));
  cluster.worker(0).Signal(SIGKILL);
  cluster.AwaitAbsence(0);
  cluster.StartWorker(0);
  EXPECT_TRUE(Must(cluster.coordinator().WaitUntilReady(kEventually)));
  release.set_value();
  ExpectSame(Await(std::move(result)), expected);
}

// A bias towards three tokens makes the output repeat itself, but not reliably, so drafts go wrong at every depth.
TEST_P(Serving, EveryStageRollsBackAWrongDraft) {
  Request request = Unscored(20, 150);
  request.sampling.frequency_penalty = 0.01F;
  request.sampling.logit_bias = {{7, 42}, {8, 40}, {9, 38}};
  const Update plain = RunAlone(Plain(config_), request);

  TestCluster cluster(config_);
  ASSERT_OK(cluster.Start());
  // Whether drafts pay depends on the measured times.
  EXPECT_TRUE(Eventually([&] {
    ExpectSame(cluster.Run(request), plain);
    const TokenCounts tokens = cluster.coordinator().Describe().tokens;
    return HasFailure() || (tokens.accepted > 0 && tokens.drafted > tokens.accepted);
  }));
}

TEST_P(Serving, ADraftModelChangesNoToken) {
  Request request = Unscored(20, 60);
  request.sampling = {.temperature = 0};
  const Update plain = RunAlone(Plain(config_), request);

  ClusterConfig alone = Plain(ConfigFor(model_, 1));
  alone.prefix_cache = true;
  TestCluster drafter(alone);
  ASSERT_OK(drafter.Start());
  TestCluster cluster(config_, {.drafter = &drafter.coordinator()});
  ASSERT_OK(cluster.Start());
  // Nothing waits for a draft, so on a busy machine they may all come too late for a while.
  EXPECT_TRUE(Eventually([&] {
    ExpectSame(cluster.Run(request), plain);
    return HasFailure() || cluster.coordinator().Describe().tokens.accepted > 0;
  }));
  EXPECT_GT(drafter.coordinator().Describe().tokens.generated, 0);
  EXPECT_EQ(cluster.coordinator().Describe().draft_model, drafter.coordinator().Describe().model);
}

TEST_P(Serving, AnEditedTurnIsComputedFromTheTurnBeforeIt) {
  Request request = Unscored(300, 4);
  request.turn_ends = {2 * kPageTokens, 4 * kPageTokens};
  Request edited = request;
  edited.prompt[4 * kPageTokens - 3] ^= 1;
  TestCluster cluster(config_);
  ASSERT_OK(cluster.Start());
  const Update first = cluster.Run(request);
  EXPECT_EQ(first.cached_tokens, 0);

  const Update again = cluster.Run(request);
  ExpectSame(again, first);
  EXPECT_GE(again.cached_tokens, 4 * kPageTokens);

  const Update after_edit = cluster.Run(edited);
  ExpectSame(after_edit, RunAlone(Plain(config_), edited));
  EXPECT_GE(after_edit.cached_tokens, (recurrent() ? 2 : 3) * kPageTokens);
  EXPECT_LE(after_edit.cached_tokens, 4 * kPageTokens - 3);
}

TEST_P(Serving, APromptOnDiskOutlastsARestartUnlessAWorkerLostItsPart) {
  const TempDir cache;
  config_.cache_dir = cache.path();
  config_.cache_disk_bytes = 1 << 28;
  Request request = Unscored(300, 4);
  request.turn_ends = {4 * kPageTokens};
  Update first;
  {
    TestCluster cluster(config_);
    ASSERT_OK(cluster.Start());
    first = cluster.Run(request);
    cluster.Run(Unscored(1, 2));  // its steps queue behind the saves, so those have finished
    cluster.coordinator().Stop(OkStatus());
    for (int i = 0; i < 2 * GetParam(); ++i) EXPECT_OK(cluster.worker(i).Outcome());
  }
  {
    TestCluster cluster(config_);
    ASSERT_OK(cluster.Start());
    const Update again = cluster.Run(request);
    ExpectSame(again, first);
    EXPECT_GE(again.cached_tokens, 4 * kPageTokens);
    EXPECT_EQ(cluster.coordinator().Describe().tokens.from_disk, again.cached_tokens);
    EXPECT_TRUE(Eventually([&] {
      return std::ranges::any_of(cluster.coordinator().Describe().workers,
                                 [](const WorkerStatus& worker) { return worker.disk.read_bytes > 0; });
    }));
  }
  std::filesystem::remove_all(LargestFileIn(cache.path()).parent_path());
  const Update missed = RunAlone(config_, request);
  ExpectSame(missed, first);
  EXPECT_EQ(missed.cached_tokens, 0);
}

TEST_P(Serving, AStreamGoesOnWhileALongPromptIsPrefilled) {
  config_.chunk_tokens = 24;
  TestCluster cluster(Plain(config_));
  ASSERT_OK(cluster.Start());
  // Scores come with each chunk. Both listeners run on the coordinator's thread.
  Request reader = RevealingRequest(0, 480, 0);
  std::promise<void> done;
  int tokens = 0;
  std::vector<int> tokens_at_chunk;
  const auto on_chunk = [&](const Update& update) {
    tokens_at_chunk.push_back(tokens);
    if (update.finish || !update.status.ok()) done.set_value();
  };
  std::future<Update> stream = cluster.Submit(Unscored(4, 100), [&](int count) {
    if ((tokens = count) == 1) Must(cluster.coordinator().Submit(reader, on_chunk));
  });
  ASSERT_OK(Await(std::move(stream)).status);
  done.get_future().wait();
  ASSERT_GE(tokens_at_chunk.size(), 20);
  for (size_t i = 4; i < tokens_at_chunk.size() && tokens_at_chunk[i] < 100; ++i) {
    EXPECT_GT(tokens_at_chunk[i], tokens_at_chunk[i - 4]) << "chunk " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Cluster, Serving, testing::Values(1, 2));

TEST(Cancelling, StopsThePromptWithinTheStepsInFlightAndKeepsWhatWasComputed) {
  const TempDir folder;
  ClusterConfig config = ConfigFor(WriteTinyModel(folder.path()), 2);
  config.context = 1024;
  config.chunk_tokens = kPageTokens;
  TestCluster cluster(config);
  ASSERT_OK(cluster.Start());
  const Request request = Unscored(1000, 2);
  std::promise<RequestId> id;
  const auto cancel = [&cluster, known = id.get_future().share()](const Update& update) {
    if (update.prompt_done >= 2 * kPageTokens) cluster.coordinator().Cancel(known.get());
  };
  id.set_value(Must(cluster.coordinator().Submit(request, cancel)));
  ASSERT_TRUE(Eventually([&] {
    const ClusterStatus status = cluster.coordinator().Describe();
    return status.running + status.waiting == 0;
  }));
  const Update again = cluster.Run(request);
  EXPECT_GE(again.cached_tokens, 2 * kPageTokens);
  EXPECT_LE(again.cached_tokens, 7 * kPageTokens);
  ExpectSame(again, RunAlone(Plain(config), request));
}

}  // namespace
}  // namespace caravan::test
