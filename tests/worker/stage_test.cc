// What must not change a stage's results, and what it must refuse.

#include <algorithm>

#include "kernels/cpu/device.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

class StageTest : public DeviceTest {
 protected:
  static std::vector<ScoredToken> Score(const GgufContents& contents, const PipelineOptions& options = {},
                                        int parts = 1, int64_t hole_bytes = 0) {
    const TempDir folder;
    const Checkpoint checkpoint = Must(Checkpoint::Open(WriteGguf(folder / "model", contents, parts, hole_bytes)));
    return Pipeline(checkpoint, GetParam(), options).Score(RandomTokens(24, 1), 24);
  }

  static void ExpectSameBitsHoweverItIsRun(const Checkpoint& checkpoint, const std::vector<std::vector<int>>& cuts,
                                           const GroupShare& group = {}) {
    const std::vector<TokenId> tokens = RandomTokens(70, 1);
    for (const Phase phase : {Phase::kPrefill, Phase::kDecode}) {
      const auto plain = Pipeline(checkpoint, GetParam(), {.threads = 1, .group = group}).Score(tokens, 70, phase);
      for (int turn = 0; const std::vector<int>& cut : cuts) {
        const int chunk = std::array{1, 7, 64}[turn % 3];
        Pipeline pipeline(checkpoint, GetParam(), {.threads = 2 + turn++ % 2, .cuts = cut, .group = group});
        ASSERT_TRUE(pipeline.Score(tokens, chunk, phase) == plain) << "first cut " << cut[0] << ", chunks of " << chunk;
      }

      // Among 15 others, of both forms and at other positions.
      Pipeline pipeline(checkpoint, GetParam(), {.group = group});
      std::vector<ScoredToken> crowded;
      for (int turn = 0; turn < 5; ++turn) {
        Step step;
        for (int slot = 1; slot < Pipeline::kSlots; ++slot) {
          const int count = 1 + slot % 3;
          step.segments.push_back(pipeline.SegmentOf(RandomTokens(15, slot), turn * count, count,
                                                     slot % 2 == 0 ? Phase::kDecode : Phase::kPrefill, slot));
          step.segments.back().targets.resize(slot % 2);
        }
        step.segments.insert(step.segments.begin() + turn, pipeline.SegmentOf(tokens, 14 * turn, 14, phase));
        std::ranges::copy(Must(pipeline.Run(step))[turn].scored, std::back_inserter(crowded));
      }
      ASSERT_TRUE(crowded == plain);
    }
  }
};

TEST_P(StageTest, CutsThreadsChunksAndCompanyChangeNoBit) {
  for (const auto architecture : {TinyModel::Architecture::kDeepseek2, TinyModel::Architecture::kLlama}) {
    const TempDir folder;
    ExpectSameBitsHoweverItIsRun(Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.architecture = architecture}))),
                                 {{2}, {1, 2, 3}, {3}});
  }
}

TEST_P(StageTest, KimiK3MayBeCutBeforeAnyLayer) {
  SKIP_WITHOUT_REFERENCE_DATA();
  ExpectSameBitsHoweverItIsRun(Must(Checkpoint::Open(ReferencePath("fixtures/kimi-k3-tiny"))),
                               {{1, 2, 3, 4, 5, 6, 7, 8}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}});
}

TEST_P(StageTest, WhereWeightsLieInTheirFilesChangesNoBit) {
  const auto plain = Score(TinyGguf({}));
  EXPECT_TRUE(Score(TinyGguf({}), {}, 3) == plain);
  EXPECT_TRUE(Score(TinyGguf({}), {}, 1, (int64_t{1} << 38) + 4096) == plain);
  EXPECT_TRUE(Score(TinyGguf({.fused_gate_up = true})) == plain);
}

TEST_P(StageTest, BothAttentionLayoutsAgree) {
  const auto split = Score(TinyGguf({}), {.precision = Precision::kFloat});
  const auto joint = Score(TinyGguf({.joint_kv_up = true}), {.precision = Precision::kFloat});
  for (size_t i = 0; i < split.size(); ++i) EXPECT_NEAR(joint[i].logprob, split[i].logprob, 1e-4);
}

TEST_P(StageTest, ExpertsAbove255ComputeAsTheyWouldBelow) {
  constexpr int kExperts = 384;
  GgufContents contents = TinyGguf({.layers = 2, .experts = kExperts, .experts_used = 8});
  const auto plain = Score(contents);
  for (TensorData& tensor : contents.tensors) {
    if (tensor.shape[0] != kExperts || tensor.name.find("attn_") != std::string::npos) continue;
    const auto first = tensor.bytes.begin();
    std::rotate(first, first + std::ssize(tensor.bytes) / kExperts * 131, tensor.bytes.end());
  }
  EXPECT_TRUE(Score(contents) == plain);
}

TEST_P(StageTest, NonFiniteLogitsFailTheirOwnSequenceAlone) {
  GgufContents contents = TinyGguf({.mixed_formats = false});
  FindTensor(contents.tensors, "token_embd.weight").bytes.replace(0, 4, "\xff\xff\xff\x7f");
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteGguf(folder / "model", contents)));
  Pipeline pipeline(checkpoint, GetParam());
  const std::vector<TokenId> bad{0, 1}, good{1, 2};
  const auto results = Must(pipeline.Run({.segments = {pipeline.SegmentOf(bad, 0, 2, Phase::kPrefill),
                                                       pipeline.SegmentOf(good, 0, 2, Phase::kPrefill, 1)}}));
  EXPECT_THAT(results[0].status, FailsWith("finite"));
  EXPECT_TRUE(results[1].scored == pipeline.Score(good, 2));
}

TEST_P(StageTest, AStepThatDoesNotFitIsRefused) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path())));
  Pipeline pipeline(checkpoint, GetParam());
  const auto run = [&](const auto& change) {
    Step step{.segments = {pipeline.SegmentOf(RandomTokens(2, 1), 0, 2, Phase::kPrefill)}};
    change(step.segments[0]);
    return pipeline.Run(step).status();
  };
  EXPECT_THAT(run([](Segment& s) { s.tokens[1] = 512; }), FailsWith("token 512"));
  EXPECT_THAT(run([](Segment& s) { s.pages[0] = -1; }), FailsWith("page -1"));
  EXPECT_THAT(run([](Segment& s) { s.slot = 16; }), FailsWith("slot 16"));
  EXPECT_THAT(run([](Segment& s) { s.position = 191; }), FailsWith("3 pages cannot hold 193 tokens"));
  EXPECT_THAT(run([](Segment& s) { s.position = -1; }), FailsWith("position -1"));
  EXPECT_THAT(run([](Segment& s) { s.sample = true; }), FailsWith("successors"));
  EXPECT_THAT(run([](Segment& s) { s.tokens.resize(257); }), FailsWith("1 to 256"));
  EXPECT_THAT(run([](Segment& s) { s.drafts = 2; }), FailsWith("2 drafts"));
  EXPECT_THAT(run([](Segment& s) { s.drafts = -1; }), FailsWith("-1 drafts"));
  EXPECT_THAT(run([](Segment& s) { s.masked = {0}; }), FailsWith("masked draw 0"));
  EXPECT_THAT(run([](Segment& s) { s.masked = {0, 0}; }), FailsWith("ascend"));
}

INSTANTIATE_FOR_ALL_DEVICES(StageTest);

class FailingDevice final : public CpuDevice {
 public:
  explicit FailingDevice(StatusCode code) : CpuDevice(cpu::SupportedIsas().back(), 1), code_(code) {}

  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows /*logits*/, std::span<const Draw> /*draws*/) override {
    return Error(code_, "the device has failed");
  }

 private:
  StatusCode code_;
};

TEST(StageDeathTest, OnlyARuinedDeviceEndsTheProcess) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path(), {})));
  const StageSpec spec{
      .layers = {0, checkpoint.model().LayerCount()}, .threads = 1, .pages = 1, .slots = 1, .step_tokens = 1};
  const auto run = [&](StatusCode code) {
    const auto stage = Must(Stage::LoadOn(std::make_unique<FailingDevice>(code), checkpoint, spec));
    return stage->Run({.segments = {{.tokens = {1}, .pages = {0}, .sample = true}}}, {}, {}).status();
  };
  EXPECT_THAT(run(StatusCode::kResourceExhausted), FailsWith("the device has failed"));
  EXPECT_EXIT(run(StatusCode::kAborted).IgnoreError(), testing::ExitedWithCode(1), "has failed; only a new process");
}

using GroupStageTest = StageTest;

TEST_P(GroupStageTest, CutsThreadsChunksAndCompanyChangeNoBit) {
  using enum TinyModel::Architecture;
  for (const TinyModel& model :
       {TinyModel{.layers = 3}, TinyModel{.architecture = kLlama, .layers = 3, .mixed_formats = false},
        TinyModel{.architecture = kKimiK3, .layers = 3, .mixed_formats = false}}) {
    const TempDir folder;
    ExpectSameBitsHoweverItIsRun(Must(Checkpoint::Open(WriteTinyModel(folder.path(), model))), {{2}, {1, 2}},
                                 {.parts = {3, 2}, .balance_shared_expert = true});
  }
}

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(GroupStageTest);

}  // namespace
}  // namespace caravan::test
