// Attention with biases, as Qwen2 has it.

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/random_tensors.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

std::span<float> ValuesOf(TensorData& tensor) {
  return {reinterpret_cast<float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float)};
}

// One layer, whose first input is 1 for every token. A bias then does what adding it to the first column would.
GgufContents TinyQwen2(bool biases_in_matrices) {
  GgufContents contents =
      TinyGguf({.architecture = TinyModel::Architecture::kLlama, .layers = 1, .mixed_formats = false});
  for (const auto& [key, value] : std::exchange(contents.keys, {})) {
    contents.keys[key.starts_with("llama.") ? "qwen2" + key.substr(key.find('.')) : key] = value;
  }
  contents.keys["general.architecture"] = std::string("qwen2");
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

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(BiasTest);

}  // namespace
}  // namespace caravan::test
