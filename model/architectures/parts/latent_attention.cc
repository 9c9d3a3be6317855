#include "model/architectures/parts/latent_attention.h"

#include <cmath>

namespace caravan::model {
namespace {

// The reference code fixes this for the two norms inside latent attention, whatever the configuration says.
constexpr float kLatentEpsilon = 1e-6F;

void ReadKvUp(const Tensors& tensors, LatentAttention& a) {
  constexpr Name kKeys{"attn_k_b.weight", ""}, kValues{"attn_v_b.weight", ""}, kJoint{"attn_kv_b", "kv_b_proj"};
  a.key_up_transposed = tensors.IsGguf() && tensors.Find(kKeys) != nullptr;
  if (a.key_up_transposed) {
    a.key_up = tensors.Stack(kKeys, a.heads, a.latent_dim, a.nope_dim);
    a.value_up = tensors.Stack(kValues, a.heads, a.value_dim, a.latent_dim);
    tensors.IgnoreModule(kJoint);  // ik_llama.cpp's converter writes all three
    return;
  }
  const int head_rows = a.nope_dim + a.value_dim;
  const Weight joint = tensors.Matrix(kJoint, int64_t{a.heads} * head_rows, a.latent_dim);
  for (int head = 0; head < a.heads; ++head) {
    a.key_up.push_back(SliceRows(joint, head * head_rows, a.nope_dim));
    a.value_up.push_back(SliceRows(joint, head * head_rows + a.nope_dim, a.value_dim));
  }
  tensors.OmitModule(kJoint);
  tensors.RecordStack(kKeys, a.key_up, /*transposed=*/true);
  tensors.RecordStack(kValues, a.value_up);
}

}  // namespace

LatentAttention ReadLatentAttention(const Decoder& decoder, const Tensors& layer, const RopeConfig& rope_config) {
  const Config& config = decoder.config();
  LatentAttention a;
  a.heads = config.Count(kHeads, {}, 1, kMaxHeads);
  a.latent_dim = decoder.HeadDim({"attention.kv_lora_rank", "kv_lora_rank"});
  a.rope_dim = decoder.HeadDim(kRopeDim);
  constexpr Name kValueDim{"attention.value_length_mla", "v_head_dim"};
  constexpr Name kKeyDim{"attention.key_length_mla", "qk_nope_head_dim"};
  a.value_dim = decoder.HeadDim(config.Either(kValueDim, kValueLength));
  const Name key_name = config.Either(kKeyDim, {kKeyLength.gguf, ""});
  const int key_dim = decoder.HeadDim(key_name) + (config.IsGguf() ? 0 : a.rope_dim);
  config.Require(key_dim > a.rope_dim, key_name, "must be more than the rotated part of a head");
  if (!layer.ok()) return a;
  a.nope_dim = key_dim - a.rope_dim;
  a.rope = rope_config.rope;
  a.softmax_scale = static_cast<float>(rope_config.softmax_gain / std::sqrt(key_dim));

  // A GGUF's usual keys describe the cache, which has one head.
  config.Record(kKvHeads, 1);
  config.Record(kKeyLength, a.latent_dim + a.rope_dim);
  config.Record(kValueLength, a.latent_dim);
  config.Record(kKeyDim, key_dim);
  config.Record(kValueDim, a.value_dim);

  constexpr Name kQueryRank{"attention.q_lora_rank", "q_lora_rank"};
  const int query_rank = config.Count(kQueryRank, 0, 0);
  config.Require(query_rank > 0, kQueryRank, "Caravan supports latent attention only with a compressed query");

  const Tensors tensors = layer.Within(kAttention);
  a.query_down = tensors.Matrix({"attn_q_a", "q_a_proj"}, query_rank, decoder.hidden());
  a.query_norm = {tensors.Vector({"attn_q_a_norm.weight", "q_a_layernorm.weight"}, query_rank), kLatentEpsilon};
  a.query_up = tensors.Matrix({"attn_q_b", "q_b_proj"}, int64_t{a.heads} * key_dim, query_rank);
  a.kv_down = tensors.Matrix({"attn_kv_a_mqa", "kv_a_proj_with_mqa"}, a.latent_dim + a.rope_dim, decoder.hidden());
  a.kv_norm = {tensors.Vector({"attn_kv_a_norm.weight", "kv_a_layernorm.weight"}, a.latent_dim), kLatentEpsilon};
  ReadKvUp(tensors, a);
  a.output = tensors.Matrix(kAttentionOutput, decoder.hidden(), int64_t{a.heads} * a.value_dim);
  return a;
}

}  // namespace caravan::model
