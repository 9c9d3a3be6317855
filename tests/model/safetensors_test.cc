#include <cmath>
#include <random>

#include "model/checkpoint.h"
#include "tests/model/decoded.h"
#include "tests/support/files.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

namespace fs = std::filesystem;
using enum TinyModel::Architecture;

// Returns a tensor of zeros.
TensorData Blank(const std::string& name, const std::string& type, int64_t rows, int64_t cols) {
  const int width = type == "F32" || type == "I32" ? 4 : type == "BF16" ? 2 : 1;
  return {name, type, {rows, cols}, std::string(rows * cols * width, 0)};
}

class Safetensors : public testing::Test {
 protected:
  StatusOr<Checkpoint> Open(const SafetensorsContents& contents) {
    return Checkpoint::Open(WriteSafetensors(folder_.path(), contents));
  }

  StatusOr<Checkpoint> OpenWith(const std::string& key, const std::string& json) {
    SafetensorsContents contents = llama_;
    contents.config[key] = json;
    return Open(contents);
  }

  // The format of a [512, 256] head that is stored as these tensors, or else the refusal.
  std::string HeadFormat(const std::vector<TensorData>& tensors) {
    SafetensorsContents contents = llama_;
    contents.tensors.pop_back();
    contents.tensors.insert(contents.tensors.end(), tensors.begin(), tensors.end());
    const StatusOr<Checkpoint> checkpoint = Open(contents);
    return std::string(checkpoint.ok() ? checkpoint->model().head.format->name : Message(checkpoint.status()));
  }

  TempDir folder_;
  SafetensorsContents llama_ = TinySafetensors({.architecture = kLlama, .layers = 1});
};

TEST_F(Safetensors, DeepseekIsTheSameModelAsItsGguf) {
  const TinyModel tiny{
      .layers = 2, .mixed_formats = false, .experts = 4, .expert_groups = 2, .joint_kv_up = true, .parts = 3};
  const TempDir other;
  const Checkpoint a = Must(Checkpoint::Open(WriteTinySafetensors(folder_.path(), tiny)));
  const Checkpoint b = Must(Checkpoint::Open(WriteTinyModel(other.path(), tiny)));
  EXPECT_TRUE(StoredValues(a) == StoredValues(b));
  EXPECT_EQ(a.model().layers[0].MixerRope().frequencies, b.model().layers[0].MixerRope().frequencies);
  EXPECT_FLOAT_EQ(std::get<LatentAttention>(a.model().layers[0].mixer).softmax_scale,
                  std::get<LatentAttention>(b.model().layers[0].mixer).softmax_scale);
  EXPECT_EQ(std::get<RoutedMlp>(a.model().layers[1].feed_forward).routing.groups, 2);
  EXPECT_EQ(Must(Checkpoint::Open(folder_ / "model-00002-of-00003.safetensors")).fingerprint(), a.fingerprint());
}

TEST_F(Safetensors, KimiK3HasTheSameMatricesAsItsGguf) {
  const TinyModel tiny{.architecture = kKimiK3, .layers = 3, .mixed_formats = false, .experts = 2, .joint_kv_up = true};
  const TempDir other;
  const Checkpoint a = Must(Checkpoint::Open(WriteTinySafetensors(folder_.path(), tiny)));
  const Checkpoint b = Must(Checkpoint::Open(WriteTinyModel(other.path(), tiny)));
  std::vector<std::string> values = StoredValues(a), folded = StoredValues(b);
  // What is left differs by design: the decay rates, and the first factor of each bank score.
  std::erase_if(values, [&](const std::string& value) { return std::ranges::count(folded, value) == 0; });
  std::erase_if(folded, [](const std::string& value) { return value.size() == 4 * sizeof(float); });
  EXPECT_TRUE(values == folded);
  const auto& log = std::get<DeltaAttention>(a.model().layers[1].mixer);
  const auto& plain = std::get<DeltaAttention>(b.model().layers[1].mixer);
  ASSERT_TRUE(log.decay_rate_is_log && !plain.decay_rate_is_log);
  EXPECT_FLOAT_EQ(-std::exp(Decoded(a, log.decay_rate)[3]), Decoded(b, plain.decay_rate)[3]);
  EXPECT_TRUE(std::get<LatentAttention>(b.model().layers[2].mixer).gate.has_value());
  EXPECT_TRUE(b.model().layers[2].MixerRope().frequencies.empty());
}

TEST_F(Safetensors, KimiK3VariantsAreRefused) {
  SafetensorsContents contents = TinySafetensors({.architecture = kKimiK3, .layers = 1});
  FindTensor(contents.tensors, "language_model.model.layers.0.self_attn.A_log").bytes.back() = 1;
  EXPECT_THAT(Open(contents), FailsWith("A_log has values beyond its 4 heads"));
  contents.config["mla_use_nope"] = "false";
  EXPECT_THAT(Open(contents), FailsWith("config.json: mla_use_nope is false"));
}

TEST_F(Safetensors, HeadersStandInForTheShardsOfOtherMachines) {
  const TempDir whole;
  WriteTinySafetensors(whole.path(), {.architecture = kKimiK3, .layers = 2, .experts = 2, .parts = 3});
  for (const char* name : {"config.json", "model.safetensors.index.json", "model-00001-of-00003.safetensors"})
    fs::copy(whole / name, folder_ / name);
  EXPECT_THAT(Checkpoint::Open(folder_.path()), FailsWith("model-00002-of-00003.safetensors is missing"));
  std::vector<std::string> absent = Must(AbsentFiles(folder_.path()));
  EXPECT_EQ(absent.size(), 2);
  EXPECT_TRUE(Must(ExportHeaders(folder_.path(), absent)).empty());
  absent.emplace_back("config.json");
  const std::vector<FileHeader> headers = Must(ExportHeaders(whole.path(), absent));
  EXPECT_EQ(headers.size(), 2);

  const Checkpoint partial = Must(Checkpoint::Open(folder_.path(), headers));
  EXPECT_EQ(partial.fingerprint(), Must(Checkpoint::Open(whole.path())).fingerprint());
  EXPECT_OK(MappedWeights::Map(partial, std::vector{&partial.model().embedding}));
  EXPECT_THAT(
      MappedWeights::Map(partial, std::vector{&partial.model().head}),
      FailsWith("model-00003-of-00003.safetensors holds weights of this worker's layers and is not on its disk"));
}

// The expected values follow transformers' modeling_rope_utils.py, for heads of 64 and a base of 50,000.
TEST_F(Safetensors, RopeScalingFollowsTheConfiguration) {
  const auto base = [](int pair) { return std::pow(50000.0, -pair / 32.0); };
  Rope rope =
      Must(OpenWith("rope_scaling", R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                                               "original_max_position_embeddings": 8192})"))
          .model()
          .layers[0]
          .MixerRope();
  EXPECT_FALSE(rope.adjacent);
  const double smooth = (8192 / (2 * M_PI / base(19)) - 1) / 3;
  EXPECT_DOUBLE_EQ(rope.frequencies[17], base(17));
  EXPECT_NEAR(rope.frequencies[19], (1 - smooth) * base(19) / 8 + smooth * base(19), 1e-15);
  EXPECT_DOUBLE_EQ(rope.frequencies[22], base(22) / 8);

  rope = Must(OpenWith("rope_parameters", R"({"rope_type": "yarn", "factor": 16, "rope_theta": 1e6})"))
             .model()
             .layers[0]
             .MixerRope();
  EXPECT_NEAR(rope.amplitude, 1.27726, 1e-5);
  EXPECT_DOUBLE_EQ(rope.frequencies[31], std::pow(1e6, -31 / 32.0) / 16);
  EXPECT_DOUBLE_EQ(
      Must(OpenWith("rope_scaling", R"({"type": "linear", "factor": 2})")).model().layers[0].MixerRope().frequencies[0],
      0.5);
  EXPECT_DOUBLE_EQ(Must(OpenWith("rope_scaling", "null")).model().layers[0].MixerRope().frequencies[9], base(9));

  llama_.config["rope_parameters"] = R"({"rope_type": "default"})";
  EXPECT_DOUBLE_EQ(
      Must(OpenWith("rope_scaling", R"({"type": "linear", "factor": 2})")).model().layers[0].MixerRope().frequencies[0],
      0.5);
}

TEST_F(Safetensors, ConfigurationsThatWouldRunWronglyAreRefused) {
  EXPECT_THAT(OpenWith("attention_bias", "true"),
              FailsWith("attention_bias is true, but Caravan does not support biases"));
  EXPECT_THAT(OpenWith("hidden_act", R"("gelu")"), FailsWith("only with silu"));
  EXPECT_THAT(OpenWith("partial_rotary_factor", "0.5"), FailsWith("whole heads only"));
  EXPECT_THAT(OpenWith("rope_scaling", R"({"type": "dynamic"})"), FailsWith("rope_scaling.type is 'dynamic'"));
  EXPECT_THAT(OpenWith("rope_scaling", R"({"factor": 4})"), FailsWith("rope_scaling has no rope_type"));
  EXPECT_THAT(OpenWith("num_key_value_heads", "4"),
              FailsWith("k_proj.weight has shape [128, 256], but the configuration implies [256, 256]"));
  EXPECT_THAT(OpenWith("model_type", R"("gpt2")"), FailsWith("model_type is 'gpt2'"));
  EXPECT_THAT(OpenWith("vocab_size", "null"), FailsWith("vocab_size is missing"));
  EXPECT_THAT(OpenWith("vocab_size", "512,"), FailsWith("config.json: not valid JSON"));
  EXPECT_THAT(OpenWith("deep", std::string(9999, '[') + std::string(9999, ']')), FailsWith("nested too deeply"));
  std::string wide = "[null";
  for (int i = 0; i < 110'000; ++i) wide += ",0";
  EXPECT_THAT(OpenWith(std::string(900, 'k'), wide + "]"), FailsWith("far more settings"));
  llama_.config["model_type"] = R"("k2_horizon")";
  for (const char* key :
       {"mova_num_experts", "num_experts", "sliding_window", "rope_head_dim", "layernorm_num_groups"}) {
    EXPECT_THAT(OpenWith(key, "7"), FailsWith(std::string(key) + " is 7"));
  }
}

TEST_F(Safetensors, AConfigurationSavedOnWindowsIsRead) {
  ASSERT_OK(OpenWith("tie_word_embeddings", "true"));
  WriteFile(folder_ / "config.json", "\xEF\xBB\xBF" + ReadFile(folder_ / "config.json") + "\r\n");
  EXPECT_TRUE(HasTiedHead(Must(Checkpoint::Open(folder_.path())).model()));
  fs::remove(folder_ / "config.json");
  EXPECT_THAT(Checkpoint::Open(folder_.path()), FailsWith("config.json is missing"));
}

TEST_F(Safetensors, TruncatedAndCorruptFilesAreRefused) {
  const int64_t header_bytes = Must(Open(llama_)).model().embedding.values.offset;
  const fs::path path = folder_ / "model.safetensors";
  const std::string whole = ReadFile(path);
  for (int64_t size = std::ssize(whole) - 1; size >= 0; size -= 1 + size / 10) {
    fs::resize_file(path, size);
    ASSERT_THAT(Checkpoint::Open(path), FailsWith("model.safetensors: truncated")) << size;
  }
  std::mt19937 random(1);
  const std::string_view alphabet = "0123456789-.e{}[],:\" \xFF";
  for (int trial = 0; trial < 400; ++trial) {
    std::string header = whole.substr(0, header_bytes);
    header[random() % header.size()] = alphabet[random() % alphabet.size()];
    WriteFile(path, header);
    fs::resize_file(path, whole.size());
    const StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
    ASSERT_EQ(checkpoint.ok(), whole.starts_with(header)) << trial << checkpoint.status();
  }
}

TEST_F(Safetensors, AnIndexCannotLeadOutOfItsFolder) {
  WriteFile(folder_ / "model.safetensors.index.json", R"({"weight_map": {"a": "../other.safetensors"}})");
  EXPECT_THAT(Checkpoint::Open(folder_.path()), FailsWith("outside the checkpoint's folder"));
}

TEST_F(Safetensors, EachModuleIsKnownByItsOwnTensors) {
  using testing::HasSubstr;
  const TensorData fp8 = Blank("lm_head.weight", "F8_E4M3", 512, 256);
  const TensorData int4 = Blank("lm_head.weight_packed", "I32", 512, 32),
                   fp4 = Blank("lm_head.weight_packed", "U8", 512, 128);
  const auto scales = [](const std::string& type, int rows, int cols) {
    return Blank("lm_head.weight_scale", type, rows, cols);
  };
  EXPECT_EQ(HeadFormat({int4, scales("BF16", 512, 8)}), "INT4_PACKED");
  EXPECT_EQ(HeadFormat({fp4, scales("U8", 512, 8)}), "MXFP4_PACKED");
  EXPECT_EQ(HeadFormat({fp8, Blank("lm_head.weight_scale_inv", "F32", 4, 2)}), "FP8_BLOCK");
  EXPECT_THAT(HeadFormat({int4, scales("BF16", 512, 2)}), HasSubstr("weight_scale has shape [512, 2]"));
  EXPECT_THAT(HeadFormat({int4, scales("BF16", 512, 8), Blank("lm_head.weight_zero_point", "I32", 64, 8)}),
              HasSubstr("weight_zero_point"));
  EXPECT_THAT(HeadFormat({fp4, scales("F8_E4M3", 512, 16)}), HasSubstr("is U8 with F8_E4M3 scales"));
  EXPECT_THAT(HeadFormat({fp8, scales("BF16", 4, 2)}), HasSubstr("is F8_E4M3 with BF16 scales of shape [4, 2]"));
  EXPECT_THAT(HeadFormat({fp8}), HasSubstr("is F8_E4M3 with no scales"));
  EXPECT_THAT(HeadFormat({Blank("lm_head.qweight", "I32", 256, 64)}), HasSubstr("is quantized by AWQ or GPTQ"));
}

TEST_F(Safetensors, TheOrderOfMxfp8ScalesIsNeverGuessed) {
  const TensorData values = Blank("lm_head.weight", "F8_E4M3", 512, 256),
                   scales = Blank("lm_head.weight_scale", "U8", 512, 8);
  const auto marker = [](const std::string& json) {
    return TensorData{"lm_head.comfy_quant", "U8", {std::ssize(json)}, json};
  };
  EXPECT_THAT(HeadFormat({values, scales}), testing::HasSubstr(R"(add "mxfp8_scale_order": "tiled" or "linear")"));
  EXPECT_THAT(HeadFormat({values, scales, marker(R"({"format": "nvfp4"})")}),
              testing::HasSubstr("Comfy format 'nvfp4'"));
  llama_.config["mxfp8_scale_order"] = R"("tiled")";
  EXPECT_EQ(HeadFormat({values, scales}), "MXFP8_TILED");
  llama_.config.erase("mxfp8_scale_order");

  WriteFile(folder_ / "hf_quant_config.json", R"({"quantization": {"quant_algo": "MXFP8"}})");
  EXPECT_EQ(HeadFormat({values, scales}), "MXFP8");
  fs::remove(folder_ / "hf_quant_config.json");
  llama_.config["quantization_config"] = R"({"config_groups": {"group_0": {"format": "mxfp8-quantized"}}})";
  EXPECT_EQ(HeadFormat({values, scales}), "MXFP8");

  // A module's own metadata takes precedence over the configuration.
  EXPECT_EQ(HeadFormat({values, scales, marker(R"({"format": "mxfp8"})")}), "MXFP8_TILED");
  llama_.metadata = R"({"_quantization_metadata": "{\"layers\": {\"lm_head\": {\"format\": \"mxfp8\"}}}"})";
  EXPECT_EQ(HeadFormat({values, scales}), "MXFP8_TILED");
  llama_.metadata = R"({"lm_head.weight": "{\"_type\": \"MXTensor\", \"_data\": {\"is_swizzled_scales\": true}}"})";
  EXPECT_EQ(HeadFormat({Blank("lm_head._weight_qdata", "F8_E4M3", 512, 256),
                        Blank("lm_head._weight_scale", "F8_E8M0", 128, 32)}),
            "MXFP8_TILED");
}

TEST_F(Safetensors, HeadsOfABlockScaledMatrixFindTheirScales) {
  SafetensorsContents contents = TinySafetensors({.layers = 1});
  const std::string name = "model.layers.0.self_attn.kv_b_proj.weight";
  TensorData& values = FindTensor(contents.tensors, name) = Blank(name, "F8_E4M3", 512, 128);
  std::ranges::fill(values.bytes, 0x38);  // 1.0
  const std::vector<float> scales = {2, 3, 5, 7};
  contents.tensors.push_back({name + "_scale_inv", "F32", {4, 1}, {reinterpret_cast<const char*>(scales.data()), 16}});
  const Checkpoint checkpoint = Must(Open(contents));
  const auto& attention = std::get<LatentAttention>(checkpoint.model().layers[0].mixer);
  int64_t bytes = 0;
  for (int head = 0; head < 4; ++head) {
    EXPECT_THAT(Decoded(checkpoint, attention.value_up[head]), testing::Each(scales[head]));
    bytes += StoredBytes(attention.key_up[head]) + StoredBytes(attention.value_up[head]);
  }
  EXPECT_EQ(bytes, 512 * 128 + 16);
}

}  // namespace
}  // namespace caravan::test
