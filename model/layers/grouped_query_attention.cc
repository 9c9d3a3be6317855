#include "model/layers/grouped_query_attention.h"

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "model/layers/partitioner.h"

namespace caravan::model {

void GroupedQueryAttention::ForEachWeight(const WeightVisitor& visit) const {
  for (const std::optional<Weight>* bias : {&query_bias, &key_bias, &value_bias}) {
    if (*bias) visit(**bias, kVectorUse);
  }
  if (query_norm) visit(query_norm->gain, kVectorUse);
  if (key_norm) visit(key_norm->gain, kVectorUse);
  visit(query, {});
  visit(key, kKeyOrValueUse);
  visit(value, kKeyOrValueUse);
  visit(output, kOutputUse);
}

GroupedQueryAttention GroupedQueryAttention::Split(const Partitioner& split) const {
  const GroupShare& share = split.share();
  const int queries_per_kv = heads / kv_heads;
  const int unit = split.Unit(output, head_dim);
  Slice own_kv_heads = split.Own(kv_heads, split.Unit(output, queries_per_kv * head_dim));
  Slice own_heads = own_kv_heads.Times(queries_per_kv);
  if (kv_heads < share.size() && queries_per_kv % unit == 0) {
    // Several members then hold the same KV head, and divide its query heads.
    own_kv_heads = {share.member * kv_heads / share.size(), 1};
    const int first = CeilDiv(own_kv_heads.first * share.size(), kv_heads);
    const int end = CeilDiv(own_kv_heads.end() * share.size(), kv_heads);
    own_heads = PartOf(queries_per_kv, unit, std::span(share.parts).subspan(first, end - first), share.member - first);
    own_heads.first += own_kv_heads.first * queries_per_kv;
    if (own_heads.count == 0) own_kv_heads.count = 0;
  }

  GroupedQueryAttention own = *this;
  own.heads = own_heads.count;
  own.kv_heads = own_kv_heads.count;
  KeepRows(own_heads.Times(head_dim), {&own.query});
  KeepRows(own_kv_heads.Times(head_dim), {&own.key, &own.value});
  own.output = ColumnsOf(output, own_heads.Times(head_dim));
  return own;
}

SequenceMemory GroupedQueryAttention::MemoryPerSequence(KvType kv_type) const {
  return {.kv_cache = {.type = kv_type, .heads = kv_heads, .key_dim = head_dim, .value_dim = head_dim}};
}

Scratch GroupedQueryAttention::ScratchNeeded() const {
  const int projected = query.rows + key.rows + value.rows;
  return {.activations = projected + query.rows,
          .cpu_kernel = query.rows,
          .gpu_kernel = 0,
          .gpu_batched_input = 0,
          .copied_floats = (query_bias || key_bias || value_bias) ? projected : 0,
          .gpu_extra_bytes = 0};
}

AttentionCost GroupedQueryAttention::AttentionWork() const {
  const int64_t both = int64_t{heads} * 2 * head_dim;
  return {.prompt = both, .decode = both, .recurrent = 0};
}

std::string GroupedQueryAttention::Describe() const {
  return fmt::format("grouped-query attention: {} heads of {}, {} for keys and values", heads, head_dim, kv_heads);
}

}  // namespace caravan::model
