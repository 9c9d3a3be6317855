#include "model/memory/dense_type.h"

#include <cmath>
#include <numeric>

#include "kernels/quantize/quantize.h"
#include "model/share.h"
#include "model/weights.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace worker;

constexpr TinyModel kPlainK3{.architecture = TinyModel::Architecture::kKimiK3, .mixed_formats = false};

// The file that a user would get by converting beforehand.
GgufContents ConvertedAhead(GgufContents contents, const Format& format) {
  for (TensorData& tensor : contents.tensors) {
    const bool kept =
        std::ranges::any_of(std::array{"token_embd", "_exps", "ffn_gate_inp", "conv", "score"},
                            [&](const char* part) { return tensor.name.find(part) != std::string::npos; });
    if (kept || tensor.shape.size() < 2 || tensor.shape.back() % format.block_values != 0) continue;
    const std::span values(reinterpret_cast<const float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float));
    std::string bytes(format.RowBytes(std::ssize(values)), 0);
    EXPECT_TRUE(QuantizeRow(format, values, reinterpret_cast<std::byte*>(bytes.data())));
    tensor.type = format.name;
    tensor.bytes = bytes;
  }
  return contents;
}

std::vector<TokenId> Tokens() {
  std::vector<TokenId> tokens(12);
  std::iota(tokens.begin(), tokens.end(), 40);
  return tokens;
}

using DenseTypeTest = DeviceTest;

TEST_P(DenseTypeTest, GivesTheBitsAndTheSizeOfAFileThatWasConvertedAhead) {
  const TempDir folder;
  const GgufContents contents = TinyGguf(kPlainK3);
  const Checkpoint plain = Must(Checkpoint::Open(WriteGguf(folder / "plain", contents)));
  for (const std::string name : {"Q8_0", "Q6_K", "Q2_K"}) {
    const Checkpoint ahead =
        Must(Checkpoint::Open(WriteGguf(folder / name, ConvertedAhead(contents, *FindFormat(name)))));
    const auto expected = Pipeline(ahead, GetParam()).Score(Tokens(), 12);
    EXPECT_TRUE(Pipeline(plain, GetParam(), {.threads = 1, .dense_type = name}).Score(Tokens(), 12) == expected)
        << name;
    const PipelineOptions split{.threads = 3, .cuts = {2}, .expert_cache_bytes = 1 << 20, .dense_type = name};
    EXPECT_TRUE(Pipeline(plain, GetParam(), split).Score(Tokens(), 12) == expected) << name;
    const GroupShare group{.member = 1, .parts = {2, 3}, .balance_shared_expert = name == "Q8_0"};
    EXPECT_TRUE(Pipeline(plain, GetParam(), {.threads = 1, .dense_type = name, .group = group}).Score(Tokens(), 12) ==
                Pipeline(ahead, GetParam(), {.threads = 1, .group = group}).Score(Tokens(), 12))
        << name;
    EXPECT_EQ(StageCost(WithDenseType(ShareOf(plain.model(), group, name), name), {0, 4}),
              StageCost(ShareOf(ahead.model(), group), {0, 4}));
    EXPECT_EQ(StageCost(WithDenseType(plain.model(), name), {0, 4}), StageCost(ahead.model(), {0, 4}));
    EXPECT_THAT(WeightsToConvert(ahead.model(), {0, 4}, *FindFormat(name)), testing::IsEmpty());
  }
}

TEST_P(DenseTypeTest, EightBitsChangeTheOutputALittle) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Checkpoint checkpoint = Must(Checkpoint::Open(ReferencePath("fixtures/kimi-k3-tiny")));
  const auto stored = Pipeline(checkpoint, GetParam(), {.precision = Precision::kFloat}).Score(Tokens(), 12);
  const auto converted =
      Pipeline(checkpoint, GetParam(), {.precision = Precision::kFloat, .dense_type = "Q8_0"}).Score(Tokens(), 12);
  double squares = 0, count = 0;
  for (size_t i = 0; i < stored.size(); ++i) {
    std::vector<double> errors(stored[i].top.size());
    for (const auto& [token, logprob] : stored[i].top) errors[token] -= logprob;
    for (const auto& [token, logprob] : converted[i].top) errors[token] += logprob;
    for (const double error : errors) squares += error * error, ++count;
  }
  EXPECT_GT(squares, 0);
  EXPECT_LT(std::sqrt(squares / count), 0.5);  // the limit for 8-bit activations, where routing may differ too
}

INSTANTIATE_FOR_ALL_DEVICES(DenseTypeTest);

TEST(DenseType, LeavesATiedHead) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(
      folder.path(), {.architecture = TinyModel::Architecture::kLlama, .mixed_formats = false, .tied_head = true})));
  const Model converted = WithDenseType(checkpoint.model(), "Q8_0");
  EXPECT_EQ(converted.head.format, FindFormat("F32"));
  EXPECT_EQ(std::get<Mlp>(converted.layers[0].feed_forward).down.format, FindFormat("Q8_0"));
}

TEST(DenseType, ReportsProgressAndRefusesAValueThatIsNotFinite) {
  const TempDir folder;
  const StageSpec spec{.layers = {0, 4}, .pages = 1, .step_tokens = 1, .dense_type = "Q8_0"};
  GgufContents contents = TinyGguf(kPlainK3);
  const Checkpoint sound = Must(Checkpoint::Open(WriteGguf(folder / "sound", contents)));
  int64_t last = 0;
  EXPECT_OK(
      Stage::Load(sound, spec, [&](int64_t done, int64_t /*total*/) { return done > std::exchange(last, done); }));
  const auto planned = static_cast<double>(StageCost(WithDenseType(sound.model(), "Q8_0"), spec.layers).bytes);
  EXPECT_NEAR(static_cast<double>(last), planned, planned / 100);
  EXPECT_THAT(Stage::Load(sound, spec, [](int64_t, int64_t) { return false; }), FailsWith("cancelled"));

  FindTensor(contents.tensors, "output.weight").bytes.replace(400, 4, "\xff\xff\xff\x7f");
  const Checkpoint damaged = Must(Checkpoint::Open(WriteGguf(folder / "damaged", contents)));
  EXPECT_THAT(Stage::Load(damaged, spec), FailsWith("damaged.gguf: the matrix at byte"));
}

}  // namespace
}  // namespace caravan::test
