#include "model/architectures/parts/grouped_query_attention.h"

#include <cmath>
#include <utility>

#include "model/architectures/parts/rope.h"

namespace caravan::model {

GroupedQueryReader::GroupedQueryReader(const Decoder& decoder, const AttentionVariant& variant)
    : decoder_(decoder), variant_(variant) {
  const Config& config = decoder.config();
  config.RefuseIfSet({"attention.sliding_window", "use_sliding_window"}, "sliding-window attention");

  GroupedQueryAttention& a = shape_;
  a.heads = config.Count(kHeads, {}, 1, kMaxHeads);
  a.kv_heads = config.Count(kKvHeads, a.heads);
  config.Require(a.heads % a.kv_heads == 0, kKvHeads, "must divide the number of heads");
  a.head_dim = decoder.HeadDim(kKeyLength, decoder.hidden() / a.heads);
  for (const Name name : {kKeyLength, kValueLength, Name{kRopeDim.gguf, "rope_head_dim"}}) {
    config.Require(config.Count(name, a.head_dim) == a.head_dim, name,
                   fmt::format("Caravan needs it to equal the size of a head, {}", a.head_dim));
    config.Record(name, a.head_dim);
  }
  a.softmax_scale = static_cast<float>(variant.softmax_scale.value_or(1 / std::sqrt(static_cast<float>(a.head_dim))));
  a.rope = ReadRopeConfig(decoder, a.head_dim, /*adjacent=*/variant.paired_in_gguf && config.IsGguf()).rope;
}

GroupedQueryAttention GroupedQueryReader::Read(const Tensors& layer) const {
  const Tensors tensors = layer.Within(kAttention);
  GroupedQueryAttention a = shape_;
  const int64_t query_rows = int64_t{a.heads} * a.head_dim, kv_rows = int64_t{a.kv_heads} * a.head_dim;
  a.query = tensors.Matrix(kQuery, query_rows, decoder_.hidden());
  a.key = tensors.Matrix(kKey, kv_rows, decoder_.hidden());
  a.value = tensors.Matrix(kValue, kv_rows, decoder_.hidden());
  a.output = tensors.Matrix(kAttentionOutput, decoder_.hidden(), query_rows);
  if (variant_.biases) {
    a.query_bias = tensors.Vector({"attn_q.bias", "q_proj.bias"}, query_rows);
    a.key_bias = tensors.Vector({"attn_k.bias", "k_proj.bias"}, kv_rows);
    a.value_bias = tensors.Vector({"attn_v.bias", "v_proj.bias"}, kv_rows);
  }
  if (variant_.qk_norm) {
    a.query_norm = decoder_.ReadNorm(tensors, {"attn_q_norm.weight", "q_norm.weight"}, a.head_dim);
    a.key_norm = decoder_.ReadNorm(tensors, {"attn_k_norm.weight", "k_norm.weight"}, a.head_dim);
  }
  if (variant_.paired_in_gguf && !a.rope.adjacent) {
    for (const auto& [name, weight] : {std::pair(kQuery, a.query), {kKey, a.key}}) {
      tensors.RecordModule(name, {.shape = {weight.rows, weight.cols},
                                  .parts = {weight},
                                  .change = TensorConversion::Change::kPairedHalves,
                                  .head_dim = a.head_dim});
    }
  }
  return a;
}

}  // namespace caravan::model
