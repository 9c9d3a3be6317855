// A model computes the same from either container, though conversion permutes, transposes and folds its tensors.

#include <numeric>

#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace model;

class ContainersTest : public DeviceTest {};

TEST_P(ContainersTest, GgufAndSafetensorsAgree) {
  using enum TinyModel::Architecture;
  std::vector<TokenId> tokens(12);
  std::iota(tokens.begin(), tokens.end(), 300);
  const auto score = [&](const std::filesystem::path& path) {
    const Checkpoint checkpoint = Must(Checkpoint::Open(path));
    return Pipeline(checkpoint, GetParam(), {.precision = Precision::kFloat}).Score(tokens, 12);
  };
  for (const auto architecture : {kDeepseek2, kLlama, kKimiK3}) {
    const TinyModel model{.architecture = architecture, .layers = 3, .mixed_formats = false, .experts = 4};
    const TempDir gguf_folder, safetensors_folder;
    const std::vector<ScoredToken> gguf = score(WriteTinyModel(gguf_folder.path(), model));
    const std::vector<ScoredToken> safetensors = score(WriteTinySafetensors(safetensors_folder.path(), model));
    ASSERT_EQ(gguf.size(), tokens.size());
    for (size_t i = 0; i < gguf.size(); ++i) {
      EXPECT_NEAR(gguf[i].logprob, safetensors[i].logprob, 1e-4) << static_cast<int>(architecture) << " at " << i;
    }
  }
}

INSTANTIATE_FOR_ALL_DEVICES(ContainersTest);

}  // namespace
}  // namespace caravan::test
