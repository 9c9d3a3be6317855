// Llama, and K2-Horizon, which is a Llama whose norms work on slices.
#include "model/architectures/decoder.h"
#include "model/architectures/describe.h"
#include "model/architectures/rope.h"

namespace caravan {
namespace {

GroupedQueryAttention ReadAttentionShape(const Config& config, const Decoder& decoder) {
  constexpr Name kKvHeads{"attention.head_count_kv", "num_key_value_heads"};
  GroupedQueryAttention a;
  a.heads = config.Count(kHeads, {}, 1, kMaxHeads);
  a.kv_heads = config.Count(kKvHeads, a.heads);
  config.Require(a.heads % a.kv_heads == 0, kKvHeads, "must divide the number of heads");
  a.head_dim = decoder.HeadDim({"attention.key_length", "head_dim"}, decoder.hidden() / a.heads);
  for (const Name name : {Name{"attention.value_length", ""}, Name{"rope.dimension_count", "rope_head_dim"}}) {
    config.Require(config.Count(name, a.head_dim) == a.head_dim, name,
                   fmt::format("Caravan needs it to equal the size of a head, {}", a.head_dim));
  }
  return a;
}

Model DescribeDense(const Config& config, const Tensors& tensors, Name norm_groups, bool adjacent) {
  config.RefuseIfSet({"expert_count", "num_experts"}, "experts in this architecture");
  config.RefuseIfSet({"attention.sliding_window", "use_sliding_window"}, "sliding-window attention");
  Decoder decoder(config, tensors, norm_groups);
  decoder.RequireActivation("silu");
  GroupedQueryAttention a = ReadAttentionShape(config, decoder);
  decoder.model().rope = ReadPositions(config, tensors, a.head_dim, adjacent, decoder.model().context).rope;
  const int64_t query_rows = int64_t{a.heads} * a.head_dim, kv_rows = int64_t{a.kv_heads} * a.head_dim;
  decoder.ForEachLayer([&](int, Layer& layer, const Tensors& own) {
    const Tensors attention = own.Within(kAttention);
    a.query = attention.Matrix(kQuery, query_rows, decoder.hidden());
    a.key = attention.Matrix(kKey, kv_rows, decoder.hidden());
    a.value = attention.Matrix(kValue, kv_rows, decoder.hidden());
    a.output = attention.Matrix(kAttentionOutput, decoder.hidden(), query_rows);
    layer.mixer = a;
    layer.feed_forward = decoder.ReadDenseMlp(own);
  });
  return std::move(decoder.model());
}

}  // namespace

Model DescribeLlama(const Config& config, const Tensors& tensors) {
  // Conversion to GGUF permutes the rows of the query and the key so that rotated pairs are adjacent.
  return DescribeDense(config, tensors, {}, config.IsGguf());
}

Model DescribeK2Horizon(const Config& config, const Tensors& tensors) {
  config.RefuseIfSet({"", "mova_num_experts"}, "value experts");
  config.RefuseIfSet({"", "query_key_norm"}, "normalized queries and keys");
  config.RefuseIfSet({"", "attention_gate_func"}, "gated attention in this architecture");
  config.RefuseIfSet({"", "sliding_window"}, "sliding-window attention");
  return DescribeDense(config, tensors, {"attention.group_norm_groups", "layernorm_num_groups"}, false);
}

}  // namespace caravan
