// Llama; K2-Horizon, which is a Llama with grouped norms; and Qwen2, which is a Llama with biases in attention.

#include "model/architectures/describe.h"
#include "model/architectures/parts/grouped_query_attention.h"

namespace caravan::model {
namespace {

Model DescribeDense(const Config& config, const Tensors& tensors, const AttentionVariant& variant,
                    Name norm_groups = {}) {
  config.RefuseIfSet({"expert_count", "num_experts"}, "experts in this architecture");
  Decoder decoder(config, tensors, norm_groups);
  decoder.RequireActivation("silu");
  const GroupedQueryReader attention(decoder, variant);
  decoder.ForEachLayer([&](int, Layer& layer, const Tensors& own) {
    layer.mixer = attention.Read(own);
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
  return DescribeDense(config, tensors, {}, {"attention.group_norm_groups", "layernorm_num_groups"});
}

}  // namespace caravan::model
