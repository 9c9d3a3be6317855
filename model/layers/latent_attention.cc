#include "model/layers/latent_attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cuda/footprint.h"
#include "model/layers/partitioner.h"

namespace caravan::model {

void LatentAttention::ForEachWeight(const WeightVisitor& visit) const {
  visit(query_norm.gain, kVectorUse);
  visit(kv_norm.gain, kVectorUse);
  visit(query_down, {});
  visit(query_up, {});
  visit(kv_down, {.sensitivity = 2 * kKeyOrValueUse.sensitivity});  // it makes both the keys and the values
  for (const Weight& head : key_up) visit(head, {.transposed_at_load = !key_up_transposed});
  for (const Weight& head : value_up) visit(head, {});
  if (gate) visit(*gate, {});
  visit(output, kOutputUse);
}

LatentAttention LatentAttention::Split(const Partitioner& split) const {
  const Slice own_heads = split.Own(heads, split.Unit(output, value_dim));
  LatentAttention own = *this;
  own.heads = own_heads.count;
  own.query_down = split.AllGatherRows(query_down);
  own.kv_down = split.AllGatherRows(kv_down);
  KeepRows(own_heads.Times(nope_dim + rope_dim), {&own.query_up});
  own.key_up = ItemsOf(key_up, own_heads);
  own.value_up = ItemsOf(value_up, own_heads);
  if (own.gate) KeepRows(own_heads.Times(value_dim), {&*own.gate});
  own.output = ColumnsOf(output, own_heads.Times(value_dim));
  return own;
}

std::vector<int> LatentAttention::InnerExchanges(const GroupShare& share) const {
  if (!share.shard_all) return {};
  return {QueryRank() + latent_dim + rope_dim};
}

// All heads share one cached vector, so a member with any head has the whole cache.
SequenceMemory LatentAttention::MemoryPerSequence(KvType kv_type) const {
  return {.kv_cache = {.type = kv_type,
                       .heads = std::min(heads, 1),
                       .key_dim = latent_dim + rope_dim,
                       .value_dim = latent_dim,
                       .latent = true}};
}

Scratch LatentAttention::ScratchNeeded() const {
  const int64_t absorbed = int64_t{heads} * (2 * latent_dim + rope_dim);
  const int compressed = 2 * QueryRank() + latent_dim + rope_dim;
  const int64_t transposed_rows = key_up_transposed ? 0 : int64_t{heads} * latent_dim;
  return {.activations = compressed + query_up.rows + absorbed + 2 * int64_t{output.cols},
          .cpu_kernel = int64_t{heads} * std::max({latent_dim, nope_dim, value_dim, 256}),
          .gpu_kernel = 0,
          .gpu_batched_input = heads * kernels::cuda::PaddedWidth(std::max(latent_dim, nope_dim)),
          .copied_floats = transposed_rows * nope_dim,
          // The heads' matrices share two allocations, and keys that must be transposed may become float32.
          .gpu_extra_bytes = 2 * kernels::cuda::kDriverPageBytes +
                             int64_t{sizeof(float)} * transposed_rows * kernels::cuda::PaddedWidth(nope_dim)};
}

// A prompt's tokens can share expanded keys and values. A single token attends to the latents themselves.
AttentionCost LatentAttention::AttentionWork() const {
  return {.prompt = int64_t{heads} * (nope_dim + rope_dim + value_dim),
          .decode = int64_t{heads} * (2 * latent_dim + rope_dim),
          .recurrent = 0};
}

std::string LatentAttention::Describe() const {
  return fmt::format("{}latent attention: {} heads, {} + {} values cached per token", gate ? "gated " : "", heads,
                     latent_dim, rope_dim);
}

}  // namespace caravan::model
