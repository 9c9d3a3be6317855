// Segments that loop, on the host and on a GPU.

#include <algorithm>
#include <set>

#include "kernels/cuda/device.h"
#include "tests/support/files.h"
#include "tests/support/random_tensors.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

using Architecture = TinyModel::Architecture;
using Draws = std::vector<ScoredToken>;

constexpr int kPrompt = 60;  // so that loops enter a new page

std::vector<DeviceMaker> LoopingDevices() {
  std::vector<DeviceMaker> devices{EachKindOfDevice().front()};
  const auto cuda = [](int threads) { return MakeCudaDevice({.threads = threads, .loops = true}); };
  devices.push_back({"cuda", cuda});
  devices.push_back({"cuda_hybrid", cuda, /*hybrid=*/true});
  return devices;
}

// A sequence in a slot of its own, kept as a scheduler would.
class Sequence {
 public:
  Sequence(Pipeline& pipeline, int slot, SamplingParams sampling)
      : pipeline_(pipeline), slot_(slot), sampling_(std::move(sampling)) {
    Segment prompt = pipeline.SegmentOf(tokens_, 0, kPrompt, Phase::kPrefill, slot);
    prompt.targets.clear();
    EXPECT_OK(pipeline.Run({.segments = {prompt}}));
  }

  Segment Next(int loop = 0) const {
    Segment segment = pipeline_.SegmentOf(tokens_, static_cast<int>(tokens_.size()) - 1, 1, Phase::kDecode, slot_);
    segment.targets.clear();
    segment.sample = true;
    segment.sampling = sampling_;
    segment.loop = loop;
    if (!sampling_.HasPenalties()) return segment;
    for (const TokenId token : std::set(tokens_.begin(), tokens_.end())) {
      const auto count = std::count(tokens_.begin() + kPrompt + 1, tokens_.end(), token);
      segment.seen.push_back({token, static_cast<int>(count)});
    }
    return segment;
  }

  // Returns all its draws so far.
  const Draws& Run(const Segment& segment, const std::function<bool()>& go_on = {}) {
    StepPeers peers;
    if (go_on) peers.drawn = [&](std::span<const ScoredToken> draws) { return Take(draws), go_on(); };
    const Stage::Output output = Must(pipeline_.member(0, 0).stage->Run({.segments = {segment}}, {}, peers));
    status = output.segments.at(0).status;
    Take(output.segments[0].sampled);
    return draws_;
  }

  const Draws& StepUntil(size_t count) {
    while (draws_.size() < count && status.ok()) Run(Next());
    return draws_;
  }

  const Draws& draws() const { return draws_; }

  Status status;

 private:
  void Take(std::span<const ScoredToken> draws) {
    for (const ScoredToken& draw : draws) tokens_.push_back(draws_.emplace_back(draw).token);
  }

  Pipeline& pipeline_;
  int slot_;
  SamplingParams sampling_;
  std::vector<TokenId> tokens_ = RandomTokens(kPrompt + 1, 1);
  Draws draws_;
};

class LoopTest : public DeviceTest {
 protected:
  Pipeline& Start(const GgufContents& contents) {
    pipeline_.reset();
    checkpoint_.emplace(Must(Checkpoint::Open(WriteGguf(folder_ / "model", contents))));
    return pipeline_.emplace(*checkpoint_, GetParam());
  }

  Pipeline& Start(Architecture architecture, int layers = 2) {
    return Start(TinyGguf({.architecture = architecture, .layers = layers}));
  }

  static void ExpectSameAsSteps(Pipeline& pipeline, const SamplingParams& sampling) {
    const Draws expected = Sequence(pipeline, 0, sampling).StepUntil(10);
    Sequence looped(pipeline, 1, sampling);
    EXPECT_EQ(looped.Run(looped.Next(2)).size(), 3);
    EXPECT_EQ(looped.Run(looped.Next(5), [] { return true; }).size(), 9);
    EXPECT_TRUE(looped.StepUntil(10) == expected);
  }

 private:
  TempDir folder_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Pipeline> pipeline_;
};

TEST_P(LoopTest, EveryArchitectureDrawsWhatItsStepsWould) {
  for (const auto architecture : {Architecture::kDeepseek2, Architecture::kLlama, Architecture::kKimiK3})
    ExpectSameAsSteps(Start(architecture, 3), {.seed = 5, .top_logprobs = 3});
}

TEST_P(LoopTest, BiasesOfAttentionAndATiedHeadAreServed) {
  GgufContents contents = TinyGguf({.architecture = Architecture::kLlama, .layers = 1, .tied_head = true});
  MakeQwen2(contents);
  for (const std::string name : {"blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v"}) {
    const int64_t rows = FindTensor(contents.tensors, name + ".weight").shape[0];
    contents.tensors.push_back(RandomTensor(name + ".bias", "F32", {rows}, {}, 1));
  }
  ExpectSameAsSteps(Start(contents), {.top_logprobs = 0});
}

TEST_P(LoopTest, EverySettingOfTheSamplerIsServed) {
  Pipeline& pipeline = Start(Architecture::kLlama, 1);
  ExpectSameAsSteps(pipeline, {.temperature = 0});
  ExpectSameAsSteps(pipeline, {.temperature = 1.5F, .top_k = 40, .top_p = 0.9F, .min_p = 0.01F});
  // Two favourites take turns as their penalties grow.
  ExpectSameAsSteps(pipeline, {.repetition_penalty = 1.1F,
                               .presence_penalty = 1,
                               .frequency_penalty = 25,
                               .logit_bias = {{7, 100}, {300, 90}}});
}

TEST_P(LoopTest, EndsAtAnEndTokenOrOnRequestWithNothingRunBeyond) {
  Pipeline& pipeline = Start(Architecture::kKimiK3, 3);
  const SamplingParams sampling{.temperature = 5, .top_logprobs = 0};
  const Draws expected = Sequence(pipeline, 0, sampling).StepUntil(20);

  Sequence sequence(pipeline, 1, sampling);
  Segment segment = sequence.Next(100);
  segment.end_tokens = {-1, expected[2].token};
  EXPECT_EQ(sequence.Run(segment).size(), 3);
  sequence.Run(sequence.Next(16), [&] { return sequence.draws().size() < 5; });
  EXPECT_GE(sequence.draws().size(), 5);
  EXPECT_TRUE(sequence.StepUntil(20) == expected);
}

TEST_P(LoopTest, AFailedDrawEndsItAfterThoseBefore) {
  GgufContents contents = TinyGguf({.architecture = Architecture::kLlama, .layers = 1, .mixed_formats = false});
  TokenId poisoned = 0;
  while (std::ranges::count(RandomTokens(kPrompt + 1, 1), poisoned) > 0) ++poisoned;
  FindTensor(contents.tensors, "token_embd.weight")
      .bytes.replace(sizeof(float) * kTinyHidden * poisoned, 4, "\xff\xff\xff\x7f");
  Pipeline& pipeline = Start(contents);

  Sequence sequence(pipeline, 0, {.logit_bias = {{poisoned, 100}}});
  EXPECT_EQ(sequence.Run(sequence.Next(9)).size(), 1);
  EXPECT_THAT(sequence.status, FailsWith("finite"));

  Sequence biased(pipeline, 1, {.logit_bias = {{kTinyVocabulary, 1}}});
  EXPECT_EQ(biased.Run(biased.Next(9)).size(), 0);
  EXPECT_THAT(biased.status, FailsWith("outside"));
}

TEST_P(LoopTest, OnlyExpertsInRamMakeTheHostWait) {
  Pipeline& pipeline = Start(Architecture::kDeepseek2);
  Sequence sequence(pipeline, 0, {});
  sequence.Run(sequence.Next(5));
  const DeviceUse use = pipeline.member(0, 0).stage->device_use();
  EXPECT_EQ(use.loops, 1);
  EXPECT_EQ(use.loop_tokens, 6);
  EXPECT_EQ(use.loop_syncs > 0, GetParam().name == "cuda_hybrid");
  EXPECT_EQ(use.peak_gpu_bytes > 0, GetParam().name.starts_with("cuda"));
}

TEST_P(LoopTest, OneThatDoesNotFitIsRefused) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.layers = 2})));
  Pipeline pipeline(checkpoint, GetParam());
  const Sequence sequence(pipeline, 0, {});
  const auto run = [&](const auto& change) {
    Step step{.segments = {sequence.Next(1)}};
    change(step.segments[0]);
    return pipeline.Run(step).status();
  };
  EXPECT_THAT(run([](Segment& s) { s.loop = 132; }), FailsWith("3 pages cannot hold 193 tokens"));
  EXPECT_THAT(run([](Segment& s) { s.loop = INT32_MAX; }), FailsWith("3 pages cannot hold"));
  EXPECT_THAT(run([](Segment& s) { s.loop = -1; }), FailsWith("a loop of -1"));
  EXPECT_THAT(run([](Segment& s) { s.phase = Phase::kPrefill; }), FailsWith("a loop"));
  EXPECT_THAT(run([](Segment& s) { s.sample = false; }), FailsWith("a loop"));
  EXPECT_THAT(run([](Segment& s) { s.masked = {0}; }), FailsWith("a loop"));
  EXPECT_THAT(run([](Segment& s) { s.tokens.push_back(1); }), FailsWith("a loop"));
  EXPECT_THAT(pipeline.Run({.segments = {sequence.Next(), sequence.Next(1)}}), FailsWith("a loop"));
  EXPECT_THAT(Pipeline(checkpoint, GetParam(), {.cuts = {1}}).Run({.segments = {sequence.Next(1)}}),
              FailsWith("whole model"));
}

INSTANTIATE_TEST_SUITE_P(On, LoopTest, testing::ValuesIn(LoopingDevices()), testing::PrintToStringParamName());

}  // namespace
}  // namespace caravan::test
