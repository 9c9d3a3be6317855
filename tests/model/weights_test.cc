#include <fcntl.h>
#include <unistd.h>

#include "tests/model/decoded.h"
#include "tests/support/files.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

using enum TinyModel::Architecture;

// Whether this process's page tables hold the page.
bool IsMapped(const std::byte* address) {
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  uint64_t entry = 0;
  const auto at = static_cast<off_t>(reinterpret_cast<uintptr_t>(address) / getpagesize() * sizeof entry);
  CARAVAN_CHECK(pread(pagemap, &entry, sizeof entry, at) == sizeof entry);
  close(pagemap);
  return entry >> 63 != 0;
}

TEST(Weights, TheWalkCoversEveryStoredByteOnce) {
  for (const auto architecture : {kDeepseek2, kLlama, kKimiK3}) {
    const TempDir folder;
    const GgufContents contents = TinyGguf({.architecture = architecture, .layers = 3, .experts = 2});
    const Model model = Must(Checkpoint::Open(WriteGguf(folder / "tiny", contents))).model();
    int64_t bytes = 0;
    for (const TensorData& tensor : contents.tensors) bytes += std::ssize(tensor.bytes);
    EXPECT_EQ(StageCost(model, {0, 3}).bytes, bytes);
    WeightCost stages = StageCost(model, {0, 1});
    EXPECT_EQ(stages += StageCost(model, {1, 3}), StageCost(model, {0, 3}));
  }
}

TEST(Weights, ATokenReadsItsExpertsAndOneEmbeddingRow) {
  const TempDir folder;
  const Model model = Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.layers = 2, .tied_head = true}))).model();
  const WeightCost layer = LayerCost(model.layers[1]);
  EXPECT_EQ(layer.expert_bytes, 8 * 256 * (84 + 84 + 110));
  EXPECT_EQ(layer.expert_read_bytes, layer.expert_bytes / 4);
  EXPECT_EQ(layer.read_bytes - layer.expert_read_bytes, layer.bytes - layer.expert_bytes);
  EXPECT_EQ(layer.expert_multiply_adds, 2 * 3 * 256 * 256);
  EXPECT_EQ(EmbeddingCost(model).read_bytes, 144);
  // Two stages each hold the tied matrix.
  EXPECT_EQ(StageCost(model, {0, 1}).bytes + StageCost(model, {1, 2}).bytes,
            StageCost(model, {0, 2}).bytes + EmbeddingCost(model).bytes);
}

TEST(MappedWeights, LoadsItsOwnWeightsAndReleasesThem) {
  const TempDir folder;
  const Checkpoint checkpoint =
      Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.layers = 3, .mixed_formats = false})));
  const Model& model = checkpoint.model();
  const std::vector<const Weight*> weights = StageWeights(model, {0, 1});
  const MappedWeights mapped = Must(MappedWeights::Map(checkpoint, weights));
  const auto middle = [&](const Weight& weight) { return mapped.View(weight).values + weight.values.bytes / 2; };
  EXPECT_FALSE(IsMapped(middle(model.embedding)));
  EXPECT_TRUE(absl::IsCancelled(mapped.MakeResident(weights, [](int64_t, int64_t) { return false; })));

  int64_t reported = 0;
  ASSERT_OK(mapped.MakeResident(weights, [&](int64_t done_bytes, int64_t) { return (reported = done_bytes) > 0; }));
  EXPECT_EQ(reported, StageCost(model, {0, 1}).bytes);
  for (const Weight* weight : weights) EXPECT_TRUE(IsMapped(middle(*weight)));
  EXPECT_FALSE(IsMapped(middle(model.head)));

  const std::byte value = *middle(model.embedding);
  mapped.Release(model.embedding.values);
  EXPECT_FALSE(IsMapped(middle(model.embedding)));
  EXPECT_EQ(*middle(model.embedding), value);
}

TEST(MappedWeightsDeathTest, AFileThatShrinksIsNamed) {
  const TempDir folder;
  const std::filesystem::path path = WriteTinyModel(folder.path(), {.layers = 1});
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  const MappedWeights mapped = Must(MappedWeights::Map(checkpoint, AllWeights(checkpoint)));
  std::filesystem::resize_file(path, 100'000);
  EXPECT_THAT(MappedWeights::Map(checkpoint, AllWeights(checkpoint)), FailsWith("tiny.gguf has 100000 bytes"));
  EXPECT_THAT(mapped.MakeResident(AllWeights(checkpoint)), FailsWith("tiny.gguf can no longer be read"));
  std::vector<float> row(kTinyHidden);
  EXPECT_EXIT(DecodeRow(mapped.View(checkpoint.model().head), 0, row), testing::ExitedWithCode(1),
              "tiny.gguf can no longer be read");
}

}  // namespace
}  // namespace caravan::test
