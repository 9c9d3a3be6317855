#include "tests/support/tiny_model.h"

#include <cmath>

#include "tests/support/random_tensors.h"

namespace caravan::test {
namespace {

using namespace model;

using namespace std::string_literals;

constexpr int kHidden = kTinyHidden;
constexpr int kDenseWidth = 512;
constexpr int kExpertWidth = 256;
constexpr int kHeads = 4;
constexpr int kKvHeads = 2;
constexpr int kHeadDim = 64;
constexpr int kQueryRank = 256;
constexpr int kLatentDim = 128;
constexpr int kRopeDim = 32;
constexpr int kConvTaps = 4;

Metadata::Values TokenizerKeys() {
  std::vector<std::string> tokens, merges;
  int moved = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool shown = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = shown ? byte : moved++;
    tokens.push_back(code < 128
                         ? std::string{static_cast<char>(code)}
                         : std::string{static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | code % 64)});
  }
  for (int pair = 0; std::ssize(tokens) < kTinyBosToken; ++pair) {
    const auto first = static_cast<char>('a' + pair / 26), second = static_cast<char>('a' + pair % 26);
    tokens.push_back({first, second});
    merges.push_back({first, ' ', second});
  }
  std::vector<int64_t> types(tokens.size(), 1);
  tokens.insert(tokens.end(),
                {"[BOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"});
  types.resize(tokens.size(), 3);
  return {
      {"tokenizer.ggml.model", "gpt2"s},
      {"tokenizer.ggml.pre", "kimi-k2"s},
      {"tokenizer.ggml.tokens", tokens},
      {"tokenizer.ggml.token_type", types},
      {"tokenizer.ggml.merges", merges},
      {"tokenizer.ggml.bos_token_id", kTinyBosToken},
      {"tokenizer.ggml.eos_token_id", kTinyStopToken},
      {"tokenizer.ggml.add_bos_token", false},
      {"tokenizer.chat_template",
       "{% for m in messages %}"
       "{% if m.role == 'user' %}<|im_user|>{% elif m.role == 'assistant' %}<|im_assistant|>"
       "{% else %}<|im_system|>{% endif %}{{ m.role }}<|im_middle|>{{ m.content }}<|im_end|>{% endfor %}"
       "{% if add_generation_prompt %}<|im_assistant|>assistant<|im_middle|>{% endif %}"s},
  };
}

class Builder {
 public:
  explicit Builder(const TinyModel& model) : model_(model) {}

  GgufContents Build() && {
    const bool llama = model_.architecture == TinyModel::Architecture::kLlama;
    const std::string architecture = llama ? "llama" : k3_ ? "kimi-k3" : "deepseek2";
    contents_.keys = TokenizerKeys();
    contents_.keys["general.architecture"] = architecture;
    contents_.keys["general.name"] = "tiny-" + architecture;
    for (const Metadata::Values& keys :
         {CommonKeys(), llama ? LlamaKeys() : DeepseekKeys(), k3_ ? K3Keys() : Metadata::Values{}}) {
      for (const auto& [key, value] : keys) contents_.keys[fmt::format("{}.{}", architecture, key)] = value;
    }

    Add(Matrix("token_embd", "Q4_K", {kTinyVocabulary, kHidden}, model_.tied_head ? 2 : 8));
    for (int layer = 0; layer < model_.layers; ++layer) {
      prefix_ = fmt::format("blk.{}.", layer);
      AddGain("attn_norm", kHidden);
      if (llama) {
        AddGroupedQueryAttention();
      } else {
        IsDelta(layer) ? AddDeltaAttention() : AddLatentAttention();
      }
      AddBankScore("attn");
      AddBankScore("ffn");
      AddGain("ffn_norm", kHidden);
      llama || layer < model_.dense_layers ? AddMlp("", kDenseWidth) : AddExperts();
    }
    prefix_.clear();
    AddBankScore("output");
    AddGain("output_norm", kHidden);
    if (!model_.tied_head) Add(Matrix("output", "Q6_K", {kTinyVocabulary, kHidden}, 2));
    return std::move(contents_);
  }

 private:
  Metadata::Values CommonKeys() const {
    return {{"block_count", model_.layers},  {"context_length", model_.context},
            {"embedding_length", kHidden},   {"feed_forward_length", kDenseWidth},
            {"vocab_size", kTinyVocabulary}, {"attention.head_count", kHeads},
            {"rope.freq_base", 50000.0},     {"attention.layer_norm_rms_epsilon", 1e-5}};
  }

  static Metadata::Values LlamaKeys() {
    return {{"attention.head_count_kv", kKvHeads}, {"rope.dimension_count", kHeadDim}};
  }

  Metadata::Values DeepseekKeys() const {
    const bool joint = model_.joint_kv_up;
    Metadata::Values keys = {
        {"attention.q_lora_rank", kQueryRank},
        {"attention.kv_lora_rank", kLatentDim},
        {"attention.head_count_kv", joint ? kHeads : 1},
        {"attention.key_length", (joint ? kHeadDim : kLatentDim) + kRopeDim},
        {"attention.value_length", joint ? kHeadDim : kLatentDim},
        {"rope.dimension_count", kRopeDim},
        {"rope.scaling.type", "yarn"s},
        {"rope.scaling.factor", 4.0},
        {"rope.scaling.original_context_length", 1024},
        {"rope.scaling.yarn_log_multiplier", 0.1},
        {"leading_dense_block_count", model_.dense_layers},
        {"expert_count", model_.experts},
        {"expert_used_count", model_.experts_used},
        {"expert_group_count", model_.expert_groups},
        {"expert_group_used_count", model_.kept_groups},
        {"expert_feed_forward_length", kExpertWidth},
        {"expert_shared_count", 1},
        {"expert_gating_func", 2},
        {"expert_weights_norm", true},
        {"expert_weights_scale", 2.5},
    };
    if (!joint) {
      keys["attention.key_length_mla"] = kHeadDim + kRopeDim;
      keys["attention.value_length_mla"] = kHeadDim;
    }
    return keys;
  }

  bool IsDelta(int layer) const { return k3_ && layer % 3 != 2; }

  Metadata::Values K3Keys() const {
    std::vector<int64_t> kv_heads(model_.layers);
    for (int layer = 0; layer < model_.layers; ++layer) kv_heads[layer] = IsDelta(layer) ? 0 : 1;
    return {{"attention.head_count_kv", kv_heads},
            {"ssm.conv_kernel", kConvTaps},
            {"kda.head_dim", kHeadDim},
            {"kda.gate_lower_bound", -5.0},
            {"expert_latent_length", expert_input_},
            {"activation.situ_beta", 4.0},
            {"activation.situ_linear_beta", 25.0},
            {"attn_res.block_size", 2}};
  }

  void Add(TensorData tensor) { contents_.tensors.push_back(std::move(tensor)); }

  // Multiplies the size of a vector by about `gain`.
  TensorData Matrix(const std::string& name, std::string_view format, const std::vector<int64_t>& shape,
                    float gain = 1) const {
    return RandomTensor(prefix_ + name + ".weight", model_.mixed_formats ? format : "F32", shape,
                        {.deviation = gain / std::sqrt(static_cast<float>(shape.back()))}, model_.seed);
  }

  void AddFloats(const std::string& name, std::vector<int64_t> shape, Distribution distribution) {
    Add(RandomTensor(prefix_ + name, "F32", std::move(shape), distribution, model_.seed));
  }

  void AddGain(const std::string& name, int size) {
    AddFloats(name + ".weight", {size}, {.mean = 1, .deviation = 0.1F});
  }

  void AddBankScore(const std::string& place) {
    if (k3_) AddFloats(place + "_res_score.weight", {kHidden}, {.deviation = 0.06F});
  }

  void AddDeltaAttention() {
    constexpr int kChannels = kHeads * kHeadDim;
    for (const std::string part : {"q", "k", "v"}) {
      Add(Matrix("attn_" + part, "Q8_0", {kChannels, kHidden}));
      AddFloats("ssm_conv1d_" + part + ".weight", {kChannels, 1, kConvTaps}, {.deviation = 0.5F});
    }
    Add(Matrix("ssm_f_a", "BF16", {kHeadDim, kHidden}));
    Add(Matrix("ssm_f_b", "Q8_0", {kChannels, kHeadDim}));
    AddFloats("ssm_dt.bias", {kChannels}, {.mean = -3});
    AddFloats("ssm_a", {kHeads}, {.mean = -1, .deviation = 0.2F});
    Add(Matrix("ssm_beta", "BF16", {kHeads, kHidden}));
    Add(Matrix("ssm_g", "Q4_K", {kChannels, kHidden}));
    AddGain("ssm_norm", kHeadDim);
    Add(Matrix("attn_output", "Q5_K", {kHidden, kChannels}));
  }

  void AddGroupedQueryAttention() {
    Add(Matrix("attn_q", "Q4_0", {int64_t{kHeads} * kHeadDim, kHidden}));
    Add(Matrix("attn_k", "F16", {int64_t{kKvHeads} * kHeadDim, kHidden}));
    Add(Matrix("attn_v", "Q8_0", {int64_t{kKvHeads} * kHeadDim, kHidden}));
    Add(Matrix("attn_output", "BF16", {kHidden, int64_t{kHeads} * kHeadDim}));
  }

  void AddLatentAttention() {
    Add(Matrix("attn_q_a", "Q8_0", {kQueryRank, kHidden}));
    AddGain("attn_q_a_norm", kQueryRank);
    Add(Matrix("attn_q_b", "Q6_K", {int64_t{kHeads} * (kHeadDim + kRopeDim), kQueryRank}));
    Add(Matrix("attn_kv_a_mqa", "Q5_0", {kLatentDim + kRopeDim, kHidden}));
    AddGain("attn_kv_a_norm", kLatentDim);
    AddKvUp();
    if (k3_) Add(Matrix("attn_gate", "Q4_K", {int64_t{kHeads} * kHeadDim, kHidden}));
    Add(Matrix("attn_output", "Q5_K", {kHidden, int64_t{kHeads} * kHeadDim}));
  }

  // In a format without blocks, so that transposing it changes no value.
  void AddKvUp() {
    TensorData joint = Matrix("attn_kv_b", "BF16", {int64_t{kHeads} * 2 * kHeadDim, kLatentDim});
    if (model_.joint_kv_up) return Add(std::move(joint));
    TensorData keys{prefix_ + "attn_k_b.weight", joint.type, {kHeads, kLatentDim, kHeadDim}};
    TensorData values{prefix_ + "attn_v_b.weight", joint.type, {kHeads, kHeadDim, kLatentDim}};
    const size_t matrix_bytes = joint.bytes.size() / kHeads / 2;
    const size_t value_bytes = matrix_bytes / kHeadDim / kLatentDim;
    for (size_t head = 0; head < joint.bytes.size(); head += 2 * matrix_bytes) {
      for (int col = 0; col < kLatentDim; ++col) {
        for (int row = 0; row < kHeadDim; ++row) {
          keys.bytes.append(joint.bytes, head + (row * kLatentDim + col) * value_bytes, value_bytes);
        }
      }
      values.bytes.append(joint.bytes, head + matrix_bytes, matrix_bytes);
    }
    Add(std::move(keys));
    Add(std::move(values));
  }

  void AddMlp(const std::string& suffix, int width) {
    Add(Matrix("ffn_gate" + suffix, "Q4_K", {width, kHidden}));
    Add(Matrix("ffn_up" + suffix, "Q4_1", {width, kHidden}));
    Add(Matrix("ffn_down" + suffix, "Q5_1", {kHidden, width}));
  }

  void AddExperts() {
    const int experts = model_.experts;
    Add(Matrix("ffn_gate_inp", "F32", {experts, kHidden}));
    AddFloats("exp_probs_b.bias", {experts}, {.deviation = 0.02F});
    TensorData gate = Matrix("ffn_gate_exps", k3_ ? "Q4_0" : "Q2_K", {experts, kExpertWidth, expert_input_});
    TensorData up = Matrix("ffn_up_exps", k3_ ? "Q4_0" : "Q2_K", {experts, kExpertWidth, expert_input_});
    if (model_.fused_gate_up) {
      TensorData fused{
          prefix_ + "ffn_gate_up_exps.weight", gate.type, {experts, int64_t{2} * kExpertWidth, expert_input_}};
      const size_t expert_bytes = gate.bytes.size() / experts;
      for (size_t at = 0; at < gate.bytes.size(); at += expert_bytes) {
        fused.bytes.append(gate.bytes, at, expert_bytes).append(up.bytes, at, expert_bytes);
      }
      Add(std::move(fused));
    } else {
      Add(std::move(gate));
      Add(std::move(up));
    }
    Add(Matrix("ffn_down_exps", "Q3_K", {experts, expert_input_, kExpertWidth}));
    AddMlp("_shexp", kExpertWidth);
    if (!k3_) return;
    Add(Matrix("ffn_routed_down", "Q8_0", {expert_input_, kHidden}));
    AddGain("ffn_routed_norm", expert_input_);
    Add(Matrix("ffn_routed_up", "Q8_0", {kHidden, expert_input_}));
  }

  const TinyModel& model_;
  bool k3_ = model_.architecture == TinyModel::Architecture::kKimiK3;
  int expert_input_ = k3_ ? kHidden / 2 : kHidden;
  std::string prefix_;
  GgufContents contents_;
};

}  // namespace

GgufContents TinyGguf(const TinyModel& model) { return Builder(model).Build(); }

std::filesystem::path WriteTinyModel(const std::filesystem::path& folder, const TinyModel& model) {
  return WriteGguf(folder / "tiny", TinyGguf(model), model.parts, model.hole_bytes);
}

}  // namespace caravan::test
