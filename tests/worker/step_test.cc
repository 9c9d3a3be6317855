// What a step carries besides tokens: drafts, masks and orders for the cache.

#include <algorithm>
#include <chrono>
#include <future>
#include <map>

#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace model;
using namespace proto;
using namespace worker;

using enum CacheOrder::Action;
using enum CacheOrder::Part;
using testing::ElementsAre;
using testing::IsEmpty;

std::shared_ptr<const TokenMask> Only(TokenId token) {
  TokenMask mask{std::vector<uint32_t>(TokenMask::WordsFor(kTinyVocabulary))};
  mask.Add(token);
  return std::make_shared<TokenMask>(mask);
}

std::vector<TokenId> TokensOf(const std::vector<ScoredToken>& drawn) {
  std::vector<TokenId> tokens;
  tokens.reserve(drawn.size());
  for (const ScoredToken& token : drawn) tokens.push_back(token.token);
  return tokens;
}

// A Kimi K3, which has both pages and states, as two stages of two members.
class StepTest : public DeviceTest {
 protected:
  Pipeline Start(const DiskCacheSpec& disk_cache = {}) const {
    return {checkpoint_, GetParam(), {.threads = 1, .cuts = {2}, .group = {.parts = {1, 1}}, .disk_cache = disk_cache}};
  }

  // Draws after each of the last `drafts + 1` of tokens `first` to `end`.
  static Segment Drawing(const Pipeline& pipeline, std::span<const TokenId> tokens, int first, int end, int drafts,
                         Phase phase = Phase::kDecode, int slot = 0) {
    Segment segment = pipeline.SegmentOf(tokens, first, end - first, phase, slot);
    segment.targets.clear();
    segment.sample = true;
    segment.drafts = drafts;
    return segment;
  }

  const TempDir folder_;
  const Checkpoint checkpoint_ = Must(Checkpoint::Open(WriteTinyModel(
      folder_.path(), {.architecture = TinyModel::Architecture::kKimiK3, .layers = 3, .mixed_formats = false})));
  const std::vector<TokenId> tokens_ = RandomTokens(80, 1);
};

TEST_P(StepTest, AWindowOfRightDraftsDrawsWhatSingleStepsDo) {
  constexpr int kPrompt = 3, kOutput = 70;  // more draws than there are rows of logits
  Pipeline pipeline = Start();
  std::vector<TokenId> tokens(tokens_.begin(), tokens_.begin() + kPrompt);
  const auto draw = [&](int first, int end, int drafts) {
    Segment segment = Drawing(pipeline, tokens, first, end, drafts);
    // A few tokens are far likelier than the rest, so that the penalties decide between them.
    segment.sampling = {.repetition_penalty = 1.1F,
                        .presence_penalty = 0.5F,
                        .frequency_penalty = 1,
                        .logit_bias = {{7, 30}, {8, 30}, {9, 30}, {tokens[0], 30}},
                        .seed = 5,
                        .top_logprobs = 2};
    std::map<TokenId, int> counts;
    for (int i = 0; i < end - drafts; ++i) counts[tokens[i]] += i < kPrompt ? 0 : 1;
    for (const auto& [token, count] : counts) segment.seen.push_back({token, count});
    return Must(pipeline.Run({.segments = {segment}}))[0].sampled;
  };
  std::vector<ScoredToken> singly;
  for (int done = 0; std::ssize(singly) < kOutput;) {
    const int end = static_cast<int>(tokens.size());
    singly.push_back(draw(std::exchange(done, end), end, 0).at(0));
    tokens.push_back(singly.back().token);
  }
  EXPECT_TRUE(draw(0, kPrompt + kOutput - 1, kOutput - 1) == singly);
}

TEST_P(StepTest, ACopyOfTheStateUndoesWrongDrafts) {
  Pipeline pipeline = Start();
  const std::vector<ScoredToken> plain = pipeline.Score(tokens_, 80, Phase::kDecode);
  const auto go_on = [&](const std::vector<CacheOrder>& orders) {
    const Step step{.segments = {pipeline.SegmentOf(tokens_, 60, 20, Phase::kDecode)}, .orders = orders};
    return std::ranges::equal(Must(pipeline.Run(step))[0].scored, std::span(plain).subspan(60));
  };
  pipeline.Score(std::span(tokens_).first(60), 60, Phase::kDecode);
  ASSERT_OK(pipeline.Run({.segments = {Drawing(pipeline, RandomTokens(80, 2), 60, 68, 7)},
                          .orders = {{kCopy, kSlot, /*id=*/5, /*source=*/0}}}));
  EXPECT_FALSE(go_on({}));
  EXPECT_TRUE(go_on({{kCopy, kSlot, /*id=*/0, /*source=*/5}}));
}

TEST_P(StepTest, PagesAndStatesComeBackFromACopyAndFromDisk) {
  const DiskCacheSpec disk{folder_ / "cache", 100'000'000};
  const CacheKey page_key{1}, state_key{2}, absent_key{3};
  std::vector<ScoredToken> plain;
  const auto go_on = [&](Pipeline& pipeline, int slot) {
    const Step step{.segments = {pipeline.SegmentOf(tokens_, kPageTokens, 16, Phase::kPrefill, slot)}};
    return Must(pipeline.Run(step))[0].scored;
  };
  const auto first_page = [&](const Pipeline& pipeline, int slot) {
    return pipeline.SegmentOf(tokens_, 0, 1, Phase::kPrefill, slot).pages[0];
  };
  {
    Pipeline pipeline = Start(disk);
    pipeline.Score(std::span(tokens_).first(kPageTokens), kPageTokens);
    const Step keep{.orders = {{kCopy, kPage, first_page(pipeline, 1), first_page(pipeline, 0)},
                               {kCopy, kSlot, 1, 0},
                               {kSave, kPage, first_page(pipeline, 0), 0, page_key, 1},
                               {kSave, kSlot, 0, 0, state_key, 1}}};
    EXPECT_THAT(Must(pipeline.Pass(keep)).missed, IsEmpty());
    plain = go_on(pipeline, 0);
    EXPECT_TRUE(go_on(pipeline, 1) == plain);
  }
  Pipeline pipeline = Start(disk);
  const Step load{.orders = {{kLoad, kPage, first_page(pipeline, 2), 0, page_key},
                             {kFind, kPage, 0, 0, absent_key},
                             {kLoad, kSlot, 2, 0, state_key}}};
  EXPECT_THAT(Must(pipeline.Pass(load)).missed, testing::AllOf(testing::Contains(1), testing::Each(1)));
  EXPECT_TRUE(go_on(pipeline, 2) == plain);
}

TEST_P(StepTest, EntriesOnDiskMissOnceTheWeightsAreWrittenAgain) {
  const DiskCacheSpec disk{folder_ / "cache", 100'000'000};
  const CacheKey key{1};
  const Step save{.orders = {{kSave, kSlot, 0, 0, key, 1}}}, find{.orders = {{kFind, kSlot, 0, 0, key}}};
  ASSERT_OK(Start(disk).Pass(save));
  EXPECT_THAT(Must(Start(disk).Pass(find)).missed, IsEmpty());
  const std::filesystem::path& file = checkpoint_.files().front().path;
  std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) + std::chrono::minutes(1));
  EXPECT_THAT(Must(Start(disk).Pass(find)).missed, testing::Contains(0));
}

TEST_P(StepTest, TheLeaderTellsOfAnotherMembersMiss) {
  const PipelineOptions options{.threads = 1, .group = {.parts = {1, 1}}, .disk_cache = {folder_ / "cache", 1 << 26}};
  Pipeline pipeline(checkpoint_, GetParam(), options);
  const CacheKey key{1};
  const Step save{.orders = {{kSave, kSlot, 0, 0, key, 1}}}, find{.orders = {{kFind, kSlot, 0, 0, key}}};
  const auto run = [&](int member, const Step& step) {
    Pipeline::Member& own = pipeline.member(0, member);
    return own.stage->Run(step, {}, {own.exchange.get()});
  };
  auto without_saving = std::async(std::launch::async, [&] { return run(1, find); });
  ASSERT_OK(run(0, save));
  ASSERT_OK(without_saving.get());
  EXPECT_THAT(Must(pipeline.Pass(find)).missed, ElementsAre(0));
  ASSERT_OK(pipeline.Pass(save));
  EXPECT_THAT(Must(pipeline.Pass(find)).missed, IsEmpty());
}

TEST_P(StepTest, MasksGoToTheirDrawsInTheOrderOfTheStep) {
  Pipeline pipeline = Start();
  // The second segment's rows come first, being in step form.
  Step step{.segments = {Drawing(pipeline, tokens_, 0, 4, 0, Phase::kPrefill, 1), Drawing(pipeline, tokens_, 0, 5, 3)}};
  const TokenId free = Must(pipeline.Run(step))[1].sampled.at(1).token;
  step.segments[0].masked = {0};
  step.segments[1].masked = {0, 2, 3};
  const auto results = Must(pipeline.Run(step, {.masks = {Only(500), Only(3), Only(31), Only(32)}}));
  EXPECT_THAT(TokensOf(results[0].sampled), ElementsAre(500));
  EXPECT_THAT(TokensOf(results[1].sampled), ElementsAre(3, free, 31, 32));

  const auto cut_short =
      Must(pipeline.Run(step, {.masks = {Only(1), Only(2), std::make_shared<TokenMask>(), Only(4)}}));
  EXPECT_OK(cut_short[0].status);
  EXPECT_THAT(cut_short[1].status, FailsWith("allows none"));
  EXPECT_THAT(TokensOf(cut_short[1].sampled), ElementsAre(2, free));

  EXPECT_THAT(pipeline.Run(step, {.masks = {Only(1)}}), FailsWith("needs 4 masks"));
}

TEST_P(StepTest, ReportedLogitsAreTheModelsOwn) {
  Pipeline pipeline = Start();
  Segment segment = Drawing(pipeline, tokens_, 0, 3, 0);
  segment.targets = {1, 2};
  segment.sampling = {.logit_bias = {{9, 100}}, .top_logprobs = kTinyVocabulary, .report_logits = true};
  const SegmentResult result = Must(pipeline.Run({.segments = {segment}}))[0];
  for (const ScoredToken& row : {result.scored.at(0), result.scored.at(1), result.sampled.at(0)}) {
    ASSERT_EQ(row.logits.size(), kTinyVocabulary);
    const float shift = row.logits[row.token] - row.logprob;
    for (const auto [token, logprob] : row.top) ASSERT_NEAR(row.logits[token] - shift, logprob, 1e-4);
  }
}

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(StepTest);

TEST(Calibrating, ChangesNoBitAndLeavesEachMemberItsStats) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.layers = 2})));
  const DeviceMaker cpu = AllDevices().front();
  const GroupShare group{.parts = {1, 1}};
  Pipeline plain(checkpoint, cpu, {.group = group}), watched(checkpoint, cpu, {.group = group, .calibrate = true});
  EXPECT_TRUE(watched.Score(RandomTokens(8, 1), 8) == plain.Score(RandomTokens(8, 1), 8));
  for (const int member : {0, 1}) {
    EXPECT_FALSE(watched.member(0, member).stage->StatsPiece(0).empty());
    EXPECT_TRUE(plain.member(0, member).stage->StatsPiece(0).empty());
  }
  EXPECT_THAT(Stage::Load(checkpoint, {.device = DeviceKind::kCuda, .calibrate = true}), FailsWith("cannot calibrate"));
}

}  // namespace
}  // namespace caravan::test
