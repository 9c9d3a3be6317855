// Llama; K2-Horizon, which is a Llama whose norms work on slices; and Qwen2, which is one with biases in attention.
#include "model/architectures/decoder.h"
#include "model/architectures/describe.h"
#include "model/architectures/rope.h"

namespace caravan {
namespace {

GroupedQueryAttention ReadAttentionShape(const Config& config, const Decoder& decoder) {
  GroupedQueryAttention a;
  a.heads = config.Count(kHeads, {}, 1, kMaxHeads);
  a.kv_heads = config.Count(kKvHeads, a.heads);
  config.Require(a.heads % a.kv_heads == 0, kKvHeads, "must divide the number of heads");
  a.head_dim = decoder.HeadDim(kKeyLength, decoder.hidden() / a.heads);
  for (const Name name : {kKeyLength, kValueLength, Name{kRopeDim.gguf, "rope_head_dim"}}) {
    config.Require(config.Count(name, a.head_dim) == a.head_dim, name,
                   fmt::format("Caravan needs it to equal the size of a head, {}", a.head_dim));
    config.Note(name, a.head_dim);
  }
  return a;
}

struct Variant {
  Name norm_groups;
  bool paired_in_gguf = false;  // a GGUF has the rows of the query and the key in an order that makes pairs adjacent
  bool biases = false;
};

Model DescribeDense(const Config& config, const Tensors& tensors, const Variant& variant) {
  config.RefuseIfSet({"expert_count", "num_experts"}, "experts in this architecture");
  config.RefuseIfSet({"attention.sliding_window", "use_sliding_window"}, "sliding-window attention");
  Decoder decoder(config, tensors, variant.norm_groups);
  decoder.RequireActivation("silu");
  GroupedQueryAttention a = ReadAttentionShape(config, decoder);
  const bool adjacent = variant.paired_in_gguf && config.IsGguf();
  decoder.model().rope = ReadPositions(config, tensors, a.head_dim, adjacent, decoder.model().context).rope;
  const int64_t query_rows = int64_t{a.heads} * a.head_dim, kv_rows = int64_t{a.kv_heads} * a.head_dim;
  decoder.ForEachLayer([&](int, Layer& layer, const Tensors& own) {
    const Tensors attention = own.Within(kAttention);
    a.query = attention.Matrix(kQuery, query_rows, decoder.hidden());
    a.key = attention.Matrix(kKey, kv_rows, decoder.hidden());
    a.value = attention.Matrix(kValue, kv_rows, decoder.hidden());
    a.output = attention.Matrix(kAttentionOutput, decoder.hidden(), query_rows);
    if (variant.biases) {
      a.biases = {attention.Vector({"attn_q.bias", "q_proj.bias"}, query_rows),
                  attention.Vector({"attn_k.bias", "k_proj.bias"}, kv_rows),
                  attention.Vector({"attn_v.bias", "v_proj.bias"}, kv_rows)};
    }
    if (variant.paired_in_gguf && !adjacent) {
      for (const auto& [name, weight] : {std::pair(kQuery, a.query), {kKey, a.key}}) {
        attention.NoteModule(name, {.shape = {weight.rows, weight.cols},
                                    .parts = {weight},
                                    .change = Recipe::Change::kPairedHalves,
                                    .head_dim = a.head_dim});
      }
    }
    layer.mixer = a;
    layer.feed_forward = decoder.ReadDenseMlp(own);
  });
  return std::move(decoder.model());
}

}  // namespace

Model DescribeLlama(const Config& config, const Tensors& tensors) {
  return DescribeDense(config, tensors, {.paired_in_gguf = true});
}

Model DescribeQwen2(const Config& config, const Tensors& tensors) {
  return DescribeDense(config, tensors, {.biases = true});
}

Model DescribeK2Horizon(const Config& config, const Tensors& tensors) {
  config.RefuseIfSet({"", "mova_num_experts"}, "value experts");
  config.RefuseIfSet({"", "query_key_norm"}, "normalized queries and keys");
  config.RefuseIfSet({"", "attention_gate_func"}, "gated attention in this architecture");
  config.RefuseIfSet({"", "sliding_window"}, "sliding-window attention");
  return DescribeDense(config, tensors, {.norm_groups = {"attention.group_norm_groups", "layernorm_num_groups"}});
}

}  // namespace caravan
