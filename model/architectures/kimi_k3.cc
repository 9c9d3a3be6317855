// Kimi K3: delta attention and gated latent attention, a bank of block residuals, and latent experts.
#include <algorithm>

#include "model/architectures/describe.h"
#include "model/architectures/parts/latent_attention.h"
#include "model/architectures/parts/routed_mlp.h"

namespace caravan::model {
namespace {

constexpr int kMaxConvTaps = 16;

constexpr Name kRate{"ssm_a", "A_log"};

constexpr ExpertNames kExperts{
    .module = {"", "block_sparse_moe."},
    .count = {"expert_count", "num_experts"},
    .used = {"expert_used_count", "num_experts_per_token"},
    .shared = {"expert_shared_count", "num_shared_experts"},
    .groups = {"expert_group_count", "num_expert_group"},
    .score = {"expert_gating_func", "moe_router_activation_func"},
    .normalize = {"expert_weights_norm", "moe_renormalize"},
    .experts = {.gate = "w1", .up = "w3", .down = "w2"},
};

bool IsDelta(const Config& config, int layer, int layers) {
  if (config.IsGguf()) {
    const std::span<const int64_t> kv_heads = config.List(kKvHeads);
    config.Require(std::ssize(kv_heads) >= layers, kKvHeads, "must have an entry for each layer");
    return layer < std::ssize(kv_heads) && kv_heads[layer] == 0;
  }
  constexpr Name kDelta{"", "linear_attn_config.kda_layers"}, kFull{"", "linear_attn_config.full_attn_layers"};
  const auto lists = [&](Name name) { return std::ranges::count(config.List(name), layer + 1) > 0; };  // from 1
  config.Require(lists(kDelta) != lists(kFull), kDelta,
                 fmt::format("exactly one of it and full_attn_layers must hold {}", layer + 1));
  return lists(kDelta);
}

// Reads one decay rate for each head. A_log is padded with zeros; any other value in the padding would mean that the
// rates are per channel.
Weight ReadDecayRate(const Tensors& tensors, int heads) {
  const Tensor* tensor = tensors.Find(kRate);
  if (tensor == nullptr || tensor->shape.size() != 1 || tensor->shape[0] <= heads) return tensors.Vector(kRate, heads);
  if (tensors.table().IsOnDisk(*tensor)) {
    const std::vector<float> values = tensors.ReadVector(kRate, tensor->shape[0]);
    if (tensors.ok() && std::any_of(values.begin() + heads, values.end(), [](float value) { return value != 0; })) {
      tensors.table().Refuse(
          *tensor, fmt::format("has values beyond its {} heads, and Caravan supports one for each head", heads));
    }
  }
  return tensors.Vector(kRate, tensor->shape[0]);
}

DeltaAttention ReadDeltaAttention(const Config& config, const Decoder& decoder, const Tensors& tensors) {
  constexpr Name kFloor{"kda.gate_lower_bound", "linear_attn_config.gate_lower_bound"};
  DeltaAttention a;
  a.heads = config.Count({kHeads.gguf, "linear_attn_config.num_heads"}, {}, 1, kMaxHeads);
  a.head_dim = decoder.HeadDim({"kda.head_dim", "linear_attn_config.head_dim"});
  a.conv_taps = config.Count({"ssm.conv_kernel", "linear_attn_config.short_conv_kernel_size"}, {}, 2, kMaxConvTaps);
  a.decay_floor = static_cast<float>(config.Real(kFloor));
  config.Require(a.decay_floor < 0, kFloor, "must be negative");

  const int hidden = decoder.hidden(), channels = a.heads * a.head_dim;
  a.query = tensors.Matrix(kQuery, channels, hidden);
  a.key = tensors.Matrix(kKey, channels, hidden);
  a.value = tensors.Matrix(kValue, channels, hidden);
  a.query_conv = tensors.Table({"ssm_conv1d_q.weight", "q_conv1d.weight"}, channels, a.conv_taps);
  a.key_conv = tensors.Table({"ssm_conv1d_k.weight", "k_conv1d.weight"}, channels, a.conv_taps);
  a.value_conv = tensors.Table({"ssm_conv1d_v.weight", "v_conv1d.weight"}, channels, a.conv_taps);
  a.decay_down = tensors.Matrix({"ssm_f_a", "f_a_proj"}, a.head_dim, hidden);
  a.decay_up = tensors.Matrix({"ssm_f_b", "f_b_proj"}, channels, a.head_dim);
  a.decay_bias = tensors.Vector({"ssm_dt.bias", "dt_bias"}, channels);
  a.decay_rate = ReadDecayRate(tensors, a.heads);
  a.decay_rate_is_log = !config.IsGguf();
  if (a.decay_rate_is_log) {
    tensors.Record(kRate,
                   {.shape = {a.heads}, .parts = {a.decay_rate}, .change = TensorConversion::Change::kNegatedExp});
  }
  a.beta = tensors.Matrix({"ssm_beta", "b_proj"}, a.heads, hidden);
  a.gate = tensors.Matrix({"ssm_g", "g_proj"}, channels, hidden);
  a.output_norm = decoder.ReadNorm(tensors, {"ssm_norm.weight", "o_norm.weight"}, a.head_dim);
  a.output = tensors.Matrix(kAttentionOutput, hidden, channels);
  return a;
}

LatentAttention ReadGatedAttention(const Decoder& decoder, const Tensors& layer) {
  LatentAttention a = ReadLatentAttention(decoder, layer, /*rope_config=*/{});
  a.gate = layer.Matrix({"attn_gate", "self_attn.g_proj"}, int64_t{a.heads} * a.value_dim, decoder.hidden());
  return a;
}

RoutedMlp ReadLatentExperts(const Config& config, const Decoder& decoder, const Tensors& layer) {
  const int width = config.Count({"expert_latent_length", "routed_expert_hidden_size"});
  RoutedMlp mlp = ReadRoutedMlp(decoder, layer, kExperts, width);
  const Tensors tensors = layer.Within({"ffn_routed_", "block_sparse_moe.routed_expert_"});
  mlp.latent = {.down = tensors.Matrix({"down", "down_proj"}, width, decoder.hidden()),
                .norm = decoder.ReadNorm(tensors, {"norm.weight", "norm.weight"}, width),
                .up = tensors.Matrix({"up", "up_proj"}, decoder.hidden(), width)};
  return mlp;
}

// A GGUF stores the product of the two factors, and safetensors store them separately.
BankScore ReadBankScore(const Config& config, const Tensors& tensors, int hidden) {
  constexpr Name kScore{"score.weight", "norm.weight"};
  BankScore score{{tensors.Vector(kScore, hidden)}};
  if (!config.IsGguf()) score.factors.push_back(tensors.Vector({"", "proj.weight"}, hidden));
  tensors.Record(kScore, {.shape = {hidden}, .parts = score.factors, .change = TensorConversion::Change::kProduct});
  return score;
}

}  // namespace

Model DescribeKimiK3(const Config& config, const Tensors& tensors) {
  Decoder decoder(config, tensors);
  decoder.RequireActivation("situ");
  for (const char* flag :
       {"mla_use_nope", "mla_use_output_gate", "latent_moe_use_norm", "linear_attn_config.use_full_rank_gate"}) {
    config.Require(config.Flag({"", flag}, config.IsGguf()), {"", flag}, "Caravan supports only true");
  }
  Model& model = decoder.model();
  model.activation = {
      .kind = kernels::Activation::Kind::kSitu,
      .gate_cap = static_cast<float>(config.Positive({"activation.situ_beta", "activation_situ_beta"})),
      .up_cap = static_cast<float>(config.Positive({"activation.situ_linear_beta", "activation_situ_linear_beta"}))};
  model.bank_block = config.Count({"attn_res.block_size", "attn_res_block_size"});
  model.output_score = ReadBankScore(config, tensors.Within({"output_res_", "model.output_attn_res_"}), model.hidden);
  std::vector<int64_t> kv_heads;
  decoder.ForEachLayer([&](int index, Layer& layer, const Tensors& own) {
    layer.mixer_score = ReadBankScore(config, own.Within({"attn_res_", "self_attention_res_"}), model.hidden);
    layer.feed_forward_score = ReadBankScore(config, own.Within({"ffn_res_", "mlp_res_"}), model.hidden);
    kv_heads.push_back(IsDelta(config, index, model.LayerCount()) ? 0 : 1);
    if (kv_heads.back() == 0) {
      layer.mixer = ReadDeltaAttention(config, decoder, own.Within(kAttention));
    } else {
      layer.mixer = ReadGatedAttention(decoder, own);
    }
    if (IsDense(config, index)) {
      layer.feed_forward = decoder.ReadDenseMlp(own);
    } else {
      layer.feed_forward = ReadLatentExperts(config, decoder, own);
    }
  });
  config.Record(kKvHeads, kv_heads);
  return std::move(model);
}

}  // namespace caravan::model
