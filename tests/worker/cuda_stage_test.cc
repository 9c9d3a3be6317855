// Whole stages on a GPU, as a worker loads them.

#include <cmath>

#include "kernels/cuda/device.h"
#include "model/weights.h"
#include "tests/kernels/cuda_side.h"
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

using namespace std::string_literals;

// SmolLM2-135M has rows that are no multiple of a tile, three heads for each in the cache, and a tied head.
GgufContents LlamaLikeSmolLm2(int layers, int vocabulary) {
  constexpr int kHidden = 576, kWidth = 1536, kCached = 192;
  GgufContents contents{.keys = {{"general.architecture", "llama"s},
                                 {"llama.attention.head_count", 9},
                                 {"llama.attention.head_count_kv", 3},
                                 {"llama.attention.layer_norm_rms_epsilon", 1e-5},
                                 {"llama.block_count", layers},
                                 {"llama.context_length", 8192},
                                 {"llama.embedding_length", kHidden},
                                 {"llama.feed_forward_length", kWidth},
                                 {"llama.rope.freq_base", 1e5}}};
  const auto add = [&](const std::string& name, std::vector<int64_t> shape) {
    const bool gain = shape.size() == 1;
    const Distribution spread = gain ? Distribution{1, 0.1F} : Distribution{0, 1 / std::sqrt(1.0F * shape[1])};
    contents.tensors.push_back(
        RandomTensor(name + ".weight", gain ? "F32" : "BF16", std::move(shape), spread, contents.tensors.size()));
  };
  add("token_embd", {vocabulary, kHidden});
  add("output_norm", {kHidden});
  for (int layer = 0; layer < layers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    for (const char* name : {"attn_norm", "ffn_norm"}) add(prefix + name, {kHidden});
    for (const char* name : {"attn_q", "attn_output"}) add(prefix + name, {kHidden, kHidden});
    for (const char* name : {"attn_k", "attn_v"}) add(prefix + name, {kCached, kHidden});
    for (const char* name : {"ffn_gate", "ffn_up"}) add(prefix + name, {kWidth, kHidden});
    add(prefix + "ffn_down", {kHidden, kWidth});
  }
  return contents;
}

class CudaStageTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const Status opened = MakeCudaDevice({}).status(); !opened.ok()) GTEST_SKIP() << opened;
  }

  // The logits after a prompt, and after each of a few tokens more.
  static std::vector<std::vector<float>> Logits(const Checkpoint& checkpoint, StageSpec spec,
                                                const Stage::Progress& progress = {}) {
    constexpr int kPrompt = 70, kMore = 3;
    spec.layers = {0, checkpoint.model().LayerCount()};
    spec.threads = spec.pages = 2;
    spec.step_tokens = kPrompt;
    spec.kv_type = spec.precision == Precision::kFloat ? KvType::kF32 : KvType::kF16;
    const std::unique_ptr<Stage> stage = Must(Stage::Load(checkpoint, spec, progress));
    std::vector<std::vector<float>> logits;
    for (int step = 0; step <= kMore; ++step) {
      const Segment segment{.position = step == 0 ? 0 : kPrompt + step - 1,
                            .phase = step == 0 ? Phase::kPrefill : Phase::kDecode,
                            .tokens = RandomTokens(step == 0 ? kPrompt : 1, step),
                            .pages = {1, 0},
                            .sample = true,
                            .sampling = {.report_logits = true}};
      logits.push_back(Must(stage->Run({.segments = {segment}}, {})).segments.at(0).sampled.at(0).logits);
    }
    return logits;
  }

  static void ExpectNear(const std::vector<std::vector<float>>& actual, const std::vector<std::vector<float>>& expected,
                         double limit) {
    for (size_t row = 0; row < expected.size(); ++row)
      EXPECT_LT(Distance(actual[row], expected[row], expected[row].size()), limit) << "step " << row;
  }

  TempDir folder_;
};

TEST_F(CudaStageTest, ALlamaOfSmolLm2sShapesMatchesTheCpu) {
  const GgufContents contents = kEmulated ? LlamaLikeSmolLm2(1, 4608) : LlamaLikeSmolLm2(30, 49152);
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteGguf(folder_ / "smol", contents)));
  const auto expected = Logits(checkpoint, {.precision = Precision::kFloat});
  ExpectNear(Logits(checkpoint, {.precision = Precision::kFloat, .device = DeviceKind::kCuda}), expected, 1e-4);
  ExpectNear(Logits(checkpoint, {.device = DeviceKind::kCuda}), expected, 1e-2);
}

TEST_F(CudaStageTest, WeightsThatAreGivenBackAreNotMissed) {
  const Checkpoint checkpoint =
      Must(Checkpoint::Open(WriteTinyModel(folder_.path(), {.layers = 3, .tied_head = true, .experts = 11})));
  for (const std::string dense_type : {"", "Q4_0"}) {
    StageSpec spec{.precision = Precision::kFloat, .gpu = {.expert_layers = 1}, .dense_type = dense_type};
    const auto expected = Logits(checkpoint, spec);
    spec.device = DeviceKind::kCuda;
    for (const bool other_way : {false, true}) {
      spec.read_weights = other_way;
      spec.gpu_loop = other_way == dense_type.empty();
      ExpectNear(Logits(checkpoint, spec), expected, 1e-4);
    }
  }
}

TEST_F(CudaStageTest, WhatGoesToTheGpuCountsAsProgressAndCanBeCancelled) {
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder_.path(), {.layers = 2})));
  const StageSpec spec{.layers = {0, 2}, .device = DeviceKind::kCuda, .pages = 1, .step_tokens = 1};
  std::vector<int64_t> counts;
  EXPECT_OK(
      Stage::Load(checkpoint, spec, [&](int64_t done, int64_t /*total*/) { return counts.push_back(done), true; }));
  EXPECT_TRUE(std::ranges::is_sorted(counts));
  int64_t stored = 0;
  for (const Weight* weight : StageWeights(checkpoint.model(), spec.layers)) stored += StoredBytes(*weight);
  EXPECT_NEAR(counts.back(), stored, 0.05 * static_cast<double>(stored));

  for (const int64_t limit : {counts.back() / 2, counts.back() * 3 / 4, counts.back()}) {
    const auto loaded = Stage::Load(checkpoint, spec, [&](int64_t done, int64_t /*total*/) { return done < limit; });
    EXPECT_EQ(loaded.status().code(), StatusCode::kCancelled);
  }
}

}  // namespace
}  // namespace caravan::test
