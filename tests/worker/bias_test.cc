// Attention with biases, as Qwen2 has it.

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/random_tensors.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace model;

std::span<float> ValuesOf(TensorData& tensor) {
  return {reinterpret_cast<float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float)};
}

// One layer, whose first input is 1 for every token. A bias then does what adding it to the first column would.
GgufContents TinyQwen2(bool biases_in_matrices) {
  GgufContents contents =
      TinyGguf({.architecture = TinyModel::Architecture::kLlama, .layers = 1, .mixed_formats = false});
  MakeQwen2(contents);
  for (size_t i = 0; float& value : ValuesOf(FindTensor(contents.tensors, "token_embd.weight"))) {
    value = i++ % kTinyHidden == 0 ? 4 : std::copysign(4.0F, value);
  }
  ValuesOf(FindTensor(contents.tensors, "blk.0.attn_norm.weight"))[0] = 1;

  for (uint64_t seed = 1; const std::string name : {"blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v"}) {
    TensorData& matrix = FindTensor(contents.tensors, name + ".weight");
    TensorData bias = RandomTensor(name + ".bias", "F32", {matrix.shape[0]}, {}, seed++);
    for (int64_t row = 0; biases_in_matrices && row < matrix.shape[0]; ++row) {
      ValuesOf(matrix)[row * kTinyHidden] += std::exchange(ValuesOf(bias)[row], 0);
    }
    contents.tensors.push_back(bias);
  }
  return contents;
}

using BiasTest = DeviceTest;

TEST_P(BiasTest, ActsAsTheWeightsOfAConstantInputAloneAndInAGroup) {
  const TempDir folder;
  const auto score = [&](bool biases_in_matrices, const GroupShare& group) {
    const Checkpoint checkpoint = Must(Checkpoint::Open(WriteGguf(folder / "qwen2", TinyQwen2(biases_in_matrices))));
    return Pipeline(checkpoint, GetParam(), {.precision = Precision::kFloat, .group = group})
        .Score(RandomTokens(12, 1), 5);
  };
  const std::vector<ScoredToken> expected = score(true, {});
  for (const GroupShare& group : {GroupShare{}, GroupShare{.parts = {1, 1, 1}}}) {
    const std::vector<ScoredToken> biased = score(false, group);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(biased[i].logprob, expected[i].logprob, 1e-4);
  }
}

// Unlike a Llama's, the rows of its query and key are in the same order in both.
TEST_P(BiasTest, GgufAndSafetensorsAgree) {
  GgufContents gguf = TinyQwen2(false);
  SafetensorsContents twin = TinySafetensors({.architecture = TinyModel::Architecture::kLlama, .layers = 1});
  twin.config["model_type"] = R"("qwen2")";
  twin.config["sliding_window"] = "32768";
  twin.config["use_sliding_window"] = "false";
  const auto copy = [&](const std::string& from, const std::string& to) {
    std::erase_if(twin.tensors, [&](const TensorData& tensor) { return tensor.name == to; });
    twin.tensors.emplace_back(FindTensor(gguf.tensors, from)).name = to;
  };
  copy("token_embd.weight", "model.embed_tokens.weight");
  copy("blk.0.attn_norm.weight", "model.layers.0.input_layernorm.weight");
  for (const char matrix : {'q', 'k', 'v'}) {
    for (const char* part : {"weight", "bias"}) {
      copy(fmt::format("blk.0.attn_{}.{}", matrix, part),
           fmt::format("model.layers.0.self_attn.{}_proj.{}", matrix, part));
    }
  }
  const TempDir first, second;
  const auto score = [&](const std::filesystem::path& path) {
    return Pipeline(Must(Checkpoint::Open(path)), GetParam()).Score(RandomTokens(12, 1), 12);
  };
  EXPECT_TRUE(score(WriteSafetensors(first.path(), twin)) == score(WriteGguf(second / "qwen2", gguf)));
}

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(BiasTest);

}  // namespace
}  // namespace caravan::test
