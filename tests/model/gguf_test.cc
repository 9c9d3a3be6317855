#include <sys/stat.h>

#include <cmath>
#include <numeric>
#include <random>

#include "model/checkpoint.h"
#include "tests/model/decoded.h"
#include "tests/support/files.h"
#include "tests/support/random_tensors.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

namespace fs = std::filesystem;
using enum TinyModel::Architecture;
using namespace std::string_literals;

class Gguf : public testing::Test {
 protected:
  StatusOr<Checkpoint> Open(const GgufContents& contents) {
    return Checkpoint::Open(WriteGguf(folder_ / "tiny", contents));
  }

  StatusOr<Checkpoint> OpenWith(const Metadata::Values& keys, GgufContents contents) {
    for (const auto& [key, value] : keys) contents.keys[key] = value;
    return Open(contents);
  }

  TempDir folder_;
};

TEST_F(Gguf, EveryLayoutHoldsTheSameWeights) {
  const std::vector<std::string> plain = StoredValues(Must(Open(TinyGguf({.layers = 2}))));
  for (const TinyModel& layout : {TinyModel{.layers = 2, .fused_gate_up = true},
                                  {.layers = 2, .parts = 5},
                                  {.layers = 2, .parts = 50},
                                  {.layers = 2, .hole_bytes = int64_t{1} << 38}}) {
    const TempDir other;
    const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(other.path(), layout)));
    EXPECT_GT(checkpoint.model().head.values.offset, layout.hole_bytes);
    EXPECT_TRUE(StoredValues(checkpoint) == plain);
  }
}

TEST_F(Gguf, JointKeysAndValuesAreSlicedByHead) {
  const TempDir other;
  const Checkpoint split = Must(Open(TinyGguf({.layers = 1})));
  const Checkpoint joint = Must(Checkpoint::Open(WriteTinyModel(other.path(), {.layers = 1, .joint_kv_up = true})));
  const auto& a = std::get<LatentAttention>(split.model().layers[0].mixer);
  const auto& b = std::get<LatentAttention>(joint.model().layers[0].mixer);
  ASSERT_TRUE(a.key_up_transposed && !b.key_up_transposed);
  EXPECT_EQ(a.softmax_scale, b.softmax_scale);
  EXPECT_EQ(Decoded(split, a.value_up[3]), Decoded(joint, b.value_up[3]));
  EXPECT_EQ(Decoded(split, a.key_up[3])[5 * a.nope_dim + 2], Decoded(joint, b.key_up[3])[2 * a.latent_dim + 5]);

  GgufContents all_three = TinyGguf({.layers = 1});
  all_three.tensors.push_back(RandomTensor("blk.0.attn_kv_b.weight", "Q8_0", {512, 128}, {}, 1));
  EXPECT_TRUE(std::get<LatentAttention>(Must(Open(all_three)).model().layers[0].mixer).key_up_transposed);
}

TEST_F(Gguf, ExpertsAbove255HaveTheirOwnBytes) {
  GgufContents contents =
      TinyGguf({.layers = 1, .dense_layers = 0, .experts = 260, .expert_groups = 4, .kept_groups = 2});
  const Checkpoint checkpoint = Must(Open(contents));
  const auto& mlp = std::get<RoutedMlp>(checkpoint.model().layers[0].feed_forward);
  EXPECT_EQ(mlp.routing.groups, 4);
  EXPECT_EQ(mlp.routing.kept_groups, 2);
  EXPECT_TRUE(
      FindTensor(contents.tensors, "blk.0.ffn_down_exps.weight").bytes.ends_with(StoredValues(checkpoint).end()[-3]));
}

TEST_F(Gguf, RandomBlocksAreCentredAndOfTheAskedSpread) {
  for (const char* name :
       {"F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"}) {
    std::vector<float> row(16384);
    const TensorData tensor = RandomTensor("t", name, {std::ssize(row)}, {.deviation = 0.05F}, 1);
    DecodeRow(
        {FindFormat(name), 1, static_cast<int>(row.size()), reinterpret_cast<const std::byte*>(tensor.bytes.data())}, 0,
        row);
    const auto count = static_cast<double>(row.size());
    EXPECT_NEAR(std::reduce(row.begin(), row.end(), 0.0) / count, 0, 0.003) << name;
    EXPECT_NEAR(std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count), 0.05, 0.005) << name;
  }
}

TEST_F(Gguf, ASetOpensByAnyPartOrItsFolder) {
  const uint64_t fingerprint =
      Must(Checkpoint::Open(WriteTinyModel(folder_.path(), {.layers = 1, .parts = 3}))).fingerprint();
  for (const char* name : {"mmproj-F16.gguf", "._tiny.gguf", "imatrix_unsloth.gguf"})
    WriteFile(folder_ / name, "other");
  EXPECT_EQ(Must(Checkpoint::Open(folder_ / "tiny-00002-of-00003.gguf")).fingerprint(), fingerprint);
  EXPECT_EQ(Must(Checkpoint::Open(folder_.path())).fingerprint(), fingerprint);
  WriteTinyModel(folder_.path(), {.layers = 1});
  EXPECT_THAT(Checkpoint::Open(folder_.path()), FailsWith("holds 2 checkpoints"));
}

TEST_F(Gguf, ASetThatIsIncompleteOrMixedIsRefused) {
  const fs::path first = WriteTinyModel(folder_.path(), {.layers = 1, .parts = 3});
  const fs::path second = folder_ / "tiny-00002-of-00003.gguf";
  fs::copy(first, folder_ / "renamed.gguf");
  EXPECT_THAT(Checkpoint::Open(folder_ / "renamed.gguf"), FailsWith("says part 1 of 3, and its name part 1 of 1"));
  fs::remove(second);
  EXPECT_THAT(Checkpoint::Open(first), FailsWith(second.string() + " is missing"));
  const TempDir other;
  WriteTinyModel(other.path(), {.layers = 2, .parts = 3});
  fs::copy(other.path() / second.filename(), second);
  EXPECT_THAT(Checkpoint::Open(first), FailsWith("different sets"));
}

TEST_F(Gguf, FingerprintFollowsTheWeightsAndNotThePath) {
  const uint64_t fingerprint = Must(Open(TinyGguf({.layers = 1}))).fingerprint();
  fs::rename(folder_ / "tiny.gguf", folder_ / "blob");
  EXPECT_EQ(Must(Checkpoint::Open(folder_ / "blob")).fingerprint(), fingerprint);
  EXPECT_NE(Must(Open(TinyGguf({.seed = 2, .layers = 1}))).fingerprint(), fingerprint);
}

TEST_F(Gguf, EveryTruncationIsRefused) {
  const fs::path path = WriteTinyModel(folder_.path(), {.layers = 1});
  for (auto size = static_cast<int64_t>(fs::file_size(path)) - 1; size >= 0; size -= 1 + size / 30) {
    fs::resize_file(path, size);
    ASSERT_THAT(Checkpoint::Open(path), FailsWith("tiny.gguf: truncated")) << size;
  }
}

TEST_F(Gguf, ACorruptHeaderIsRefusedOrStaysWithinTheFile) {
  GgufContents contents = TinyGguf({.layers = 1, .dense_layers = 0, .experts = 2});
  std::erase_if(contents.keys, [](const auto& item) { return item.first.starts_with("tokenizer"); });
  const fs::path path = WriteGguf(folder_ / "tiny", contents);
  const std::string whole = ReadFile(path);
  const int64_t header_bytes = Must(Checkpoint::Open(path)).model().embedding.values.offset;
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string header = whole.substr(0, header_bytes);
    header[random() % header.size()] = static_cast<char>(trial % 2 == 0 ? 0xFF : random());
    WriteFile(path, header);
    fs::resize_file(path, whole.size());
    const StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
    if (!checkpoint.ok()) {
      ASSERT_THAT(checkpoint, FailsWith("tiny.gguf: ")) << trial;
      continue;
    }
    for (const Weight* weight : AllWeights(*checkpoint)) {
      ASSERT_EQ(weight->values.bytes, weight->rows * weight->format->RowBytes(weight->cols)) << trial;
      ASSERT_LE(weight->values.offset + weight->values.bytes, std::ssize(whole)) << trial;
    }
  }
}

TEST_F(Gguf, OtherFilesAreNamedForWhatTheyAre) {
  for (const auto& [start, message] : {std::pair("version https://git-lfs"s, "git lfs pull"),
                                       {"<!DOCTYPE html>", "a web page"},
                                       {"GGUF\0\0\0\3"s, "big-endian"},
                                       {"GGUF\1\0\0\0"s, "version 1"},
                                       {"PK\3\4 a zip", R"(starts with 'PK\x03\x04)"}}) {
    WriteFile(folder_ / "a.gguf", start);
    EXPECT_THAT(Checkpoint::Open(folder_ / "a.gguf"), FailsWith(message));
  }
  ASSERT_EQ(mkfifo((folder_ / "pipe.gguf").c_str(), 0600), 0);
  EXPECT_THAT(Checkpoint::Open(folder_ / "pipe.gguf"), FailsWith("not a regular file"));
  EXPECT_THAT(Checkpoint::Open(TempDir().path()), FailsWith("holds no checkpoint"));
}

TEST_F(Gguf, AnUnknownFormatIsNamedButLeavesTheTokenizerReadable) {
  GgufContents contents = TinyGguf({.layers = 1});
  for (const auto& [id, message] : {std::pair("145", "IQ2_KS, which only ik_llama.cpp reads; use a GGUF in"),
                                    {"212", "row-interleaved"},
                                    {"15", "Q8_K, which Caravan does not support"},
                                    {"77", "output.weight has format 77"}}) {
    contents.tensors.back().type = id;
    EXPECT_THAT(Open(contents), FailsWith(message));
  }
  EXPECT_EQ(Must(Must(FindTokenizerSource(folder_.path())).gguf->String("tokenizer.ggml.pre")), "kimi-k2");
}

TEST_F(Gguf, SettingsThatContradictTheTensorsOrCannotBeRunAreRefused) {
  const GgufContents contents = TinyGguf({.layers = 2});
  const std::vector<std::tuple<std::string, Metadata::Value, std::string>> cases = {
      {"block_count", 3, "blk.2.attn_norm.weight is missing"},
      {"block_count", 1, "blk.1.attn_norm.weight has no place"},
      {"block_count", 0, "deepseek2.block_count is 0, but must be from 1 to"},
      {"block_count", "two"s, "block_count must be a whole number"},
      {"expert_count", 9, "ffn_gate_inp.weight has shape [8, 256], but the configuration implies [9, 256]"},
      {"expert_used_count", 9, "must be from 1 to 8"},
      {"expert_gating_func", 3, "expert_gating_func is 3"},
      {"embedding_length", 240, "a multiple of 32"},
      {"rope.dimension_count", 48, "heads of a multiple of 32"},
      {"attention.key_length_mla", 32, "more than the rotated part"},
      {"attention.q_lora_rank", 0, "only with a compressed query"},
      {"attention.layer_norm_rms_epsilon", NAN, "must be finite"},
      {"attention.temperature_scale", 0.1, "does not support"},
      {"attention.causal", false, "only models that generate text"},
      {"rope.scaling.type", "longrope"s, "'longrope', but Caravan supports"},
  };
  for (const auto& [key, value, message] : cases)
    EXPECT_THAT(OpenWith({{"deepseek2." + key, value}}, contents), FailsWith(message));
  EXPECT_THAT(OpenWith({{"deepseek2.expert_group_count", 3}}, contents), FailsWith("must divide the experts"));
  EXPECT_THAT(OpenWith({{"general.architecture", "rwkv7"s}}, contents),
              FailsWith("'rwkv7', but Caravan supports only deepseek2, "));
}

TEST_F(Gguf, ABiasIsRefusedAndAPredictionLayerIsSkipped) {
  GgufContents contents = TinyGguf({.layers = 2});
  EXPECT_EQ(Must(OpenWith({{"deepseek2.nextn_predict_layers", 1}}, contents)).model().LayerCount(), 1);
  contents.tensors.push_back(RandomTensor("blk.0.attn_output.bias", "F32", {kTinyHidden}, {}, 1));
  EXPECT_THAT(Open(contents), FailsWith("blk.0.attn_output.bias is a bias"));
  contents.tensors.back() = contents.tensors.front();
  EXPECT_THAT(Open(contents), FailsWith("token_embd.weight is already in"));
}

TEST_F(Gguf, LlamaRotatesAdjacentPairsAndAppliesItsDivisors) {
  GgufContents contents = TinyGguf({.architecture = kLlama, .layers = 1, .tied_head = true});
  contents.keys.erase("llama.vocab_size");
  contents.tensors.push_back(RandomTensor("rope_freqs.weight", "F32", {32}, {.mean = 4, .deviation = 0}, 1));
  const Model model =
      Must(OpenWith({{"llama.rope.scaling.type", "linear"s}, {"llama.rope.scaling.factor", 2.0}}, contents)).model();
  EXPECT_TRUE(model.layers[0].MixerRope().adjacent);
  EXPECT_DOUBLE_EQ(model.layers[0].MixerRope().frequencies[16], 1 / std::sqrt(50000.0) / 8);
  EXPECT_TRUE(HasTiedHead(model));
  EXPECT_EQ(model.vocabulary, kTinyVocabulary);
  EXPECT_THAT(OpenWith({{"llama.expert_count", 8}}, contents), FailsWith("does not support experts"));
  EXPECT_THAT(OpenWith({{"llama.rope.dimension_count", 32}}, contents), FailsWith("equal the size of a head"));
}

TEST_F(Gguf, YarnRoundsItsRampUnlessTheFileSaysOtherwise) {
  const GgufContents contents = TinyGguf({.layers = 1});
  const auto share_stretched = [](const Model& model) {
    return (1 - model.layers[0].MixerRope().frequencies[5] * std::pow(50000, 5 / 16.0)) / (1 - 1 / 4.0);
  };
  EXPECT_NEAR(share_stretched(Must(Open(contents)).model()), (5.0 - 2) / (8 - 2), 1e-9);
  EXPECT_NEAR(share_stretched(Must(OpenWith({{"deepseek2.rope.scaling.yarn_truncate", false}}, contents)).model()),
              (5 - 2.4072) / (7.5323 - 2.4072), 1e-4);
}

TEST_F(Gguf, K2HorizonHasGroupedNormsAndUnpermutedHeads) {
  GgufContents contents = TinyGguf({.architecture = kLlama, .layers = 1});
  for (const auto& [key, value] : Metadata::Values(contents.keys)) {
    if (key.starts_with("llama.")) contents.keys["k2-horizon" + key.substr(5)] = value;
  }
  const Model model =
      Must(OpenWith({{"general.architecture", "k2-horizon"s}, {"k2-horizon.attention.group_norm_groups", 4}}, contents))
          .model();
  EXPECT_FALSE(model.layers[0].MixerRope().adjacent);
  EXPECT_EQ(model.output_norm.groups, 4);
  EXPECT_EQ(model.layers[0].feed_forward_norm.groups, 4);
}

}  // namespace
}  // namespace caravan::test
