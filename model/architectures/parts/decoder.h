// The parts that the architectures share.
#pragma once

#include <functional>

#include "model/architectures/parts/tensors.h"

namespace caravan::model {

inline constexpr Name kHeads{"attention.head_count", "num_attention_heads"};
inline constexpr Name kKvHeads{"attention.head_count_kv", "num_key_value_heads"};
inline constexpr Name kKeyLength{"attention.key_length", "head_dim"};
inline constexpr Name kValueLength{"attention.value_length", ""};
inline constexpr Name kRopeDim{"rope.dimension_count", "qk_rope_head_dim"};
inline constexpr Name kAttention{"", "self_attn."};
inline constexpr Name kAttentionOutput{"attn_output", "o_proj"};
inline constexpr Name kQuery{"attn_q", "q_proj"};
inline constexpr Name kKey{"attn_k", "k_proj"};
inline constexpr Name kValue{"attn_v", "v_proj"};

// These limits are well above any model's, and low enough that their products fit an int.
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 4096;

struct MlpNames {
  Name gate, up, down;
};

Mlp ReadMlp(const Tensors& tensors, const MlpNames& names, int64_t outer, int64_t inner);

// Reads what every decoder has, and builds the layers from the parts that an architecture chooses.
class Decoder {
 public:
  // The setting `norm_groups` says into how many groups each norm of the residual stream is split.
  Decoder(const Config& config, const Tensors& tensors, Name norm_groups = {});

  const Config& config() const { return config_; }
  const Tensors& tensors() const { return tensors_; }
  int context() const { return model_.context; }
  int hidden() const { return model_.hidden; }
  Model& model() { return model_; }

  // Calls `fill` with each layer, whose two norms are already read, and with that layer's tensors.
  void ForEachLayer(const std::function<void(int index, Layer& layer, const Tensors& tensors)>& fill);

  // Reads a head dimension, which the kernels need to be a multiple of kColumnMultiple.
  int HeadDim(Name name, std::optional<int> fallback = {}) const;

  Norm ReadNorm(const Tensors& tensors, Name gain, int size) const;
  Mlp ReadDenseMlp(const Tensors& layer) const;

  void RequireActivation(std::string_view name) const;

 private:
  Norm ReadResidualNorm(const Tensors& tensors, Name gain) const;

  const Config& config_;
  const Tensors& tensors_;
  Model model_;
  float epsilon_;
  int norm_groups_;
};

}  // namespace caravan::model
