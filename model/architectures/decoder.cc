#include "model/architectures/decoder.h"

#include <algorithm>
#include <cmath>

namespace caravan {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxExperts = 16384;

// The reference code fixes this for the two norms inside latent attention, whatever the configuration says.
constexpr float kLatentEpsilon = 1e-6F;

constexpr Name kLayer{"blk.", "model.layers."};

constexpr Name kGateStack{"ffn_gate_exps", ""}, kUpStack{"ffn_up_exps", ""}, kDownStack{"ffn_down_exps", ""};

struct MlpNames {
  Name gate, up, down;
};

Mlp ReadMlp(const Tensors& tensors, const MlpNames& names, int64_t outer, int64_t inner) {
  return {tensors.Matrix(names.gate, inner, outer), tensors.Matrix(names.up, inner, outer),
          tensors.Matrix(names.down, outer, inner)};
}

std::vector<Mlp> ReadStackedExperts(const Tensors& tensors, int count, int outer, int inner) {
  constexpr Name kFused{"ffn_gate_up_exps", ""};
  std::vector<Weight> gates, ups;
  if (tensors.HasModule(kFused)) {
    for (const Weight& both : tensors.Stack(kFused, count, int64_t{2} * inner, outer)) {
      gates.push_back(SliceRows(both, 0, inner));
      ups.push_back(SliceRows(both, inner, inner));
    }
  } else {
    gates = tensors.Stack(kGateStack, count, inner, outer);
    ups = tensors.Stack(kUpStack, count, inner, outer);
  }
  const std::vector<Weight> downs = tensors.Stack(kDownStack, count, outer, inner);
  std::vector<Mlp> experts(count);
  for (int i = 0; i < count; ++i) experts[i] = {gates[i], ups[i], downs[i]};
  return experts;
}

std::vector<Mlp> ReadSeparateExperts(const Tensors& tensors, const ExpertNames& names, int count, int outer,
                                     int inner) {
  std::vector<Mlp> experts(count);
  for (int i = 0; i < count && tensors.ok(); ++i) {
    experts[i] = ReadMlp(tensors.Within({"", "experts."}, i), {{"", names.gate}, {"", names.up}, {"", names.down}},
                         outer, inner);
  }
  for (const auto& [name, member] :
       {std::pair(kGateStack, &Mlp::gate), {kUpStack, &Mlp::up}, {kDownStack, &Mlp::down}}) {
    std::vector<Weight> matrices(count);
    std::ranges::transform(experts, matrices.begin(), member);
    tensors.NoteStack(name, std::move(matrices));
  }
  return experts;
}

// Older GGUF files have no key for it.
std::optional<int> CountTokens(const Tensors& tensors) {
  const Tensor* embedding = tensors.Find({"token_embd.weight", ""});
  if (embedding == nullptr || embedding->shape.empty()) return std::nullopt;
  return std::min<int64_t>(embedding->shape[0], Config::kMaxCount);
}

}  // namespace

Decoder::Decoder(const Config& config, const Tensors& tensors, Name norm_groups)
    : config_(config),
      tensors_(tensors),
      epsilon_(static_cast<float>(config.Positive({"attention.layer_norm_rms_epsilon", "rms_norm_eps"}))),
      norm_groups_(std::max(config.Count(norm_groups, 1, 0), 1)) {
  model_.hidden = config.Count({"embedding_length", "hidden_size"});
  model_.vocabulary = config.Count({"vocab_size", "vocab_size"}, CountTokens(tensors));
  model_.context = config.Count({"context_length", "max_position_embeddings"});
  config.Require(hidden() % norm_groups_ == 0, norm_groups, "must divide the hidden size");
  constexpr Name kCausal{"attention.causal", "is_causal"};
  config.Require(config.Flag(kCausal, true), kCausal, "Caravan runs only models that generate text");
  config.RefuseIfSet({"", "attention_bias"}, "biases");
  config.RefuseIfSet({"", "mlp_bias"}, "biases");

  // Layers for multi-token prediction follow the model's own. A GGUF counts them in, and config.json does not.
  constexpr Name kLayers{"block_count", "num_hidden_layers"};
  constexpr Name kExtraLayers{"nextn_predict_layers", "num_nextn_predict_layers"};
  const int layers = config.Count(kLayers, {}, 1, kMaxLayers);
  const int extra = config.Count(kExtraLayers, 0, 0, layers - 1);
  model_.layers.resize(config.IsGguf() ? layers - extra : layers);
  config.Note(kLayers, model_.LayerCount());
  if (extra > 0) config.Note(kExtraLayers, 0);
  for (int i = 0; i < extra; ++i) tensors.Within(kLayer, model_.LayerCount() + i).Ignore();

  constexpr Name kHead{"output", "lm_head"};
  model_.embedding = tensors.Matrix({"token_embd", "model.embed_tokens"}, model_.vocabulary, hidden());
  model_.output_norm = ReadResidualNorm(tensors, {"output_norm.weight", "model.norm.weight"});
  const bool tied = config.IsGguf() ? !tensors.HasModule(kHead) : config.Flag({"", "tie_word_embeddings"}, false);
  model_.head = tied ? model_.embedding : tensors.Matrix(kHead, model_.vocabulary, hidden());
  tensors.IgnoreModule(kHead);
}

void Decoder::ForEachLayer(const std::function<void(int, Layer&, const Tensors&)>& fill) {
  for (int index = 0; index < model_.LayerCount() && tensors_.ok(); ++index) {
    const Tensors tensors = tensors_.Within(kLayer, index);
    Layer& layer = model_.layers[index];
    layer.mixer_norm = ReadResidualNorm(tensors, {"attn_norm.weight", "input_layernorm.weight"});
    layer.feed_forward_norm = ReadResidualNorm(tensors, {"ffn_norm.weight", "post_attention_layernorm.weight"});
    fill(index, layer, tensors);
  }
}

int Decoder::HeadDim(Name name, std::optional<int> fallback) const {
  const int dim = config_.Count(name, fallback, 1, kMaxHeadDim);
  if (dim % kColumnMultiple != 0) {
    config_.Require(
        false, name,
        fmt::format("Caravan needs heads of a multiple of {} values, and these have {}", kColumnMultiple, dim));
  }
  return dim;
}

Norm Decoder::ReadNorm(const Tensors& tensors, Name gain, int size) const {
  return {.gain = tensors.Vector(gain, size), .epsilon = epsilon_};
}

Norm Decoder::ReadResidualNorm(const Tensors& tensors, Name gain) const {
  return {.gain = tensors.Vector(gain, hidden()), .epsilon = epsilon_, .groups = norm_groups_};
}

Mlp Decoder::ReadDenseMlp(const Tensors& layer) const {
  return ReadMlp(layer, {{"ffn_gate", "mlp.gate_proj"}, {"ffn_up", "mlp.up_proj"}, {"ffn_down", "mlp.down_proj"}},
                 hidden(), config_.Count({"feed_forward_length", "intermediate_size"}));
}

LatentAttention Decoder::ReadLatentAttention(const Tensors& layer, double softmax_gain) const {
  LatentAttention a;
  a.heads = config_.Count(kHeads, {}, 1, kMaxHeads);
  a.latent_dim = HeadDim({"attention.kv_lora_rank", "kv_lora_rank"});
  a.rope_dim = HeadDim(kRopeDim);
  constexpr Name kValueDim{"attention.value_length_mla", "v_head_dim"};
  constexpr Name kKeyDim{"attention.key_length_mla", "qk_nope_head_dim"};
  a.value_dim = HeadDim(config_.Either(kValueDim, kValueLength));
  const Name key_name = config_.Either(kKeyDim, {kKeyLength.gguf, ""});
  const int key_dim = HeadDim(key_name) + (config_.IsGguf() ? 0 : a.rope_dim);
  config_.Require(key_dim > a.rope_dim, key_name, "must be more than the rotated part of a head");
  if (!layer.ok()) return a;
  a.nope_dim = key_dim - a.rope_dim;
  a.softmax_scale = static_cast<float>(softmax_gain / std::sqrt(key_dim));

  // A GGUF's usual keys describe the cache, which has one head.
  config_.Note(kKvHeads, 1);
  config_.Note(kKeyLength, a.latent_dim + a.rope_dim);
  config_.Note(kValueLength, a.latent_dim);
  config_.Note(kKeyDim, key_dim);
  config_.Note(kValueDim, a.value_dim);

  constexpr Name kQueryRank{"attention.q_lora_rank", "q_lora_rank"};
  const int query_rank = config_.Count(kQueryRank, 0, 0);
  config_.Require(query_rank > 0, kQueryRank, "Caravan supports latent attention only with a compressed query");

  const Tensors tensors = layer.Within(kAttention);
  a.query_down = tensors.Matrix({"attn_q_a", "q_a_proj"}, query_rank, hidden());
  a.query_norm = {tensors.Vector({"attn_q_a_norm.weight", "q_a_layernorm.weight"}, query_rank), kLatentEpsilon};
  a.query_up = tensors.Matrix({"attn_q_b", "q_b_proj"}, int64_t{a.heads} * key_dim, query_rank);
  a.kv_down = tensors.Matrix({"attn_kv_a_mqa", "kv_a_proj_with_mqa"}, a.latent_dim + a.rope_dim, hidden());
  a.kv_norm = {tensors.Vector({"attn_kv_a_norm.weight", "kv_a_layernorm.weight"}, a.latent_dim), kLatentEpsilon};
  ReadKvUp(tensors, a);
  a.output = tensors.Matrix(kAttentionOutput, hidden(), int64_t{a.heads} * a.value_dim);
  return a;
}

void Decoder::ReadKvUp(const Tensors& tensors, LatentAttention& a) const {
  constexpr Name kKeys{"attn_k_b", ""}, kValues{"attn_v_b", ""}, kJoint{"attn_kv_b", "kv_b_proj"};
  a.key_up_transposed = tensors.HasModule(kKeys);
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
  tensors.NoteStack(kKeys, a.key_up, /*transposed=*/true);
  tensors.NoteStack(kValues, a.value_up);
}

bool Decoder::IsDense(int layer) const {
  config_.Count({"", "moe_layer_freq"}, 1, 1, 1);
  return layer < config_.Count({"leading_dense_block_count", "first_k_dense_replace"}, 0, 0);
}

Routing Decoder::ReadRouting(const ExpertNames& names) const {
  Routing routing;
  routing.experts = config_.Count(names.count, {}, 1, kMaxExperts);
  routing.used = config_.Count(names.used, {}, 1, routing.experts);
  routing.normalize = config_.Flag(names.normalize, !config_.IsGguf());
  routing.scale = static_cast<float>(config_.Positive({"expert_weights_scale", "routed_scaling_factor"},
                                                      config_.IsGguf() ? std::optional(1.0) : std::nullopt));

  const std::string_view score = config_.IsGguf() ? (config_.Count(names.score, 1, 1, 2) == 1 ? "softmax" : "sigmoid")
                                                  : config_.Text(names.score, "sigmoid");
  config_.Require(score == "sigmoid" || score == "softmax", names.score, "must be sigmoid or softmax");
  routing.score = score == "softmax" ? Routing::Score::kSoftmax : Routing::Score::kSigmoid;
  config_.Note(names.score, score == "softmax" ? 1 : 2);
  config_.Note(names.normalize, routing.normalize);

  constexpr Name kKeptGroups{"expert_group_used_count", "topk_group"};
  const int groups = std::max(config_.Count(names.groups, 1, 0), 1);
  const int kept = groups == 1 ? 1 : config_.Count(kKeptGroups, {}, 1, groups);
  if (kept == groups) return routing;
  const int group_size = routing.experts / groups;
  config_.Require(routing.experts % groups == 0 && group_size >= 2, names.groups,
                  "must divide the experts into groups of two or more");
  config_.Require(kept * group_size >= routing.used, kKeptGroups, "that leaves fewer experts than a token uses");
  // DeepSeek-V2, which scores with a softmax, ranks groups by their best expert alone.
  config_.Require(score == "sigmoid", names.groups, "Caravan supports expert groups only with sigmoid scores");
  routing.groups = groups;
  routing.kept_groups = kept;
  return routing;
}

RoutedMlp Decoder::ReadRoutedMlp(const Tensors& layer, const ExpertNames& names, int width) const {
  const Tensors tensors = layer.Within(names.module);
  RoutedMlp mlp{.routing = ReadRouting(names)};
  const int count = mlp.routing.experts;
  mlp.router = tensors.Matrix({"ffn_gate_inp", "gate"}, count, hidden());
  constexpr Name kBias{"exp_probs_b.bias", "gate.e_score_correction_bias"};
  if (!config_.IsGguf() || tensors.Find(kBias) != nullptr) mlp.selection_bias = tensors.Vector(kBias, count);

  const int inner = config_.Count({"expert_feed_forward_length", "moe_intermediate_size"});
  mlp.experts = config_.IsGguf() ? ReadStackedExperts(tensors, count, width, inner)
                                 : ReadSeparateExperts(tensors, names, count, width, inner);
  const int64_t shared = config_.Count(names.shared, 0, 0);
  config_.Note(names.shared, shared);
  if (shared > 0) {
    mlp.shared =
        ReadMlp(tensors.Within({"", "shared_experts."}),
                {{"ffn_gate_shexp", "gate_proj"}, {"ffn_up_shexp", "up_proj"}, {"ffn_down_shexp", "down_proj"}},
                hidden(), shared * inner);
  }
  return mlp;
}

void Decoder::RequireActivation(std::string_view name) const {
  constexpr Name kActivation{"", "hidden_act"};
  config_.Require(config_.Text(kActivation, name) == name, kActivation,
                  fmt::format("Caravan runs this architecture only with {}", name));
}

}  // namespace caravan
