// Descriptions of the reference checkpoints, against the figures in their specifications.
#include <cmath>

#include "tests/model/decoded.h"
#include "tests/support/files.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

TEST(Reference, BothFormsOfKimiK2HaveItsYarn) {
  SKIP_WITHOUT_REFERENCE_DATA();
  for (const char* fixture : {"fixtures/kimi-k2-tiny-gguf", "fixtures/kimi-k2-tiny-int4"}) {
    SCOPED_TRACE(fixture);
    const Model model = Must(Checkpoint::Open(ReferencePath(fixture))).model();
    for (const auto& [pair, frequency] : {std::pair(0, 1.0),
                                          {8, 6.6874030e-2},
                                          {9, 4.3776656e-2},
                                          {14, 4.4658487e-3},
                                          {19, 1.5837499e-4},
                                          {20, 1.8070234e-5},
                                          {31, 4.3822065e-7}}) {
      EXPECT_NEAR(model.layers[0].MixerRope().frequencies[pair] / frequency, 1, 1e-7) << pair;
    }
    EXPECT_TRUE(model.layers[0].MixerRope().adjacent);
    EXPECT_EQ(model.layers[0].MixerRope().amplitude, 1);
    EXPECT_FLOAT_EQ(std::get<LatentAttention>(model.layers[0].mixer).softmax_scale, 0.14467963F);
    const Routing& routing = std::get<RoutedMlp>(model.layers[1].feed_forward).routing;
    EXPECT_TRUE(routing.normalize && routing.score == Routing::Score::kSigmoid);
    EXPECT_FLOAT_EQ(routing.scale, 2.827F);
  }
}

TEST(Reference, K2HorizonIsFoundBesideOtherSafetensors) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Model model = Must(Checkpoint::Open(ReferencePath("fixtures/k2-horizon-tiny-mxfp8"))).model();
  EXPECT_EQ(model.embedding.format->name, "MXFP8_TILED");
  EXPECT_EQ(model.output_norm.groups, 4);
  EXPECT_DOUBLE_EQ(model.layers[0].MixerRope().frequencies[32], std::pow(1e7, -0.5));
}

TEST(Reference, KimiK3NeedsNoVisionShards) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TempDir folder;
  for (const auto& entry : std::filesystem::directory_iterator(ReferencePath("fixtures/kimi-k3-tiny"))) {
    const std::string name = entry.path().filename();
    if (name.starts_with("model-00011") || name.starts_with("model-00012")) continue;
    std::filesystem::create_symlink(std::filesystem::absolute(entry), folder / name);
  }
  const Model model = Must(Checkpoint::Open(folder.path())).model();
  std::string mixers;
  for (const Layer& layer : model.layers) mixers += std::holds_alternative<DeltaAttention>(layer.mixer) ? 'D' : 'L';
  EXPECT_EQ(mixers, "DDDLDDDLL");
  EXPECT_EQ(model.bank_block, 3);
  EXPECT_EQ(model.activation.up_cap, 25);
}

TEST(Reference, ATokenizerNeedsNoWeights) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TokenizerSource source = Must(FindTokenizerSource(ReferencePath("models/kimi-k2")));
  EXPECT_EQ(source.gguf, nullptr);
  EXPECT_TRUE(std::filesystem::exists(source.path / "tiktoken.model"));
}

}  // namespace
}  // namespace caravan::test
