#include "model/architectures/parts/decoder.h"

#include <algorithm>

namespace caravan::model {
namespace {

constexpr int kMaxLayers = 1024;

constexpr Name kLayer{"blk.", "model.layers."};

// Returns the vocabulary size from the embedding's shape, because older GGUF files have no key for it.
std::optional<int> CountTokens(const Tensors& tensors) {
  const Tensor* embedding = tensors.Find({"token_embd.weight", ""});
  if (embedding == nullptr || embedding->shape.empty()) return std::nullopt;
  return std::min<int64_t>(embedding->shape[0], Config::kMaxCount);
}

}  // namespace

Mlp ReadMlp(const Tensors& tensors, const MlpNames& names, int64_t outer, int64_t inner) {
  return {tensors.Matrix(names.gate, inner, outer), tensors.Matrix(names.up, inner, outer),
          tensors.Matrix(names.down, outer, inner)};
}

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
  config.Record(kLayers, model_.LayerCount());
  if (extra > 0) config.Record(kExtraLayers, 0);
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
  if (dim % kernels::kColumnMultiple != 0) {
    config_.Require(false, name,
                    fmt::format("Caravan needs heads of a multiple of {} values, and these have {}",
                                kernels::kColumnMultiple, dim));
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

void Decoder::RequireActivation(std::string_view name) const {
  constexpr Name kActivation{"", "hidden_act"};
  config_.Require(config_.Text(kActivation, name) == name, kActivation,
                  fmt::format("Caravan runs this architecture only with {}", name));
}

}  // namespace caravan::model
