#include "model/layers/delta_attention.h"

#include <fmt/core.h>

#include "model/layers/partitioner.h"

namespace caravan::model {

void DeltaAttention::ForEachWeight(const WeightVisitor& visit) const {
  for (const Weight* vector : {&query_conv, &key_conv, &value_conv, &decay_bias, &decay_rate, &output_norm.gain}) {
    visit(*vector, kVectorUse);
  }
  visit(query, {});
  visit(key, kKeyOrValueUse);
  visit(value, kKeyOrValueUse);
  for (const Weight* matrix : {&decay_down, &decay_up, &beta, &gate}) visit(*matrix, {});
  visit(output, kOutputUse);
}

// Every member with a head has all of `decay_down`, which is too small to be worth an exchange.
DeltaAttention DeltaAttention::Split(const Partitioner& split) const {
  const Slice own_heads = split.Own(heads, split.Unit(output, head_dim));
  DeltaAttention own = *this;
  own.heads = own_heads.count;
  KeepRows(own_heads.Times(head_dim), {&own.query, &own.key, &own.value, &own.query_conv, &own.key_conv,
                                       &own.value_conv, &own.decay_up, &own.gate});
  KeepRows(own_heads, {&own.beta});
  if (own.heads == 0) KeepRows({}, {&own.decay_down});
  own.output = ColumnsOf(output, own_heads.Times(head_dim));
  return own;
}

SequenceMemory DeltaAttention::MemoryPerSequence(KvType /*kv_type*/) const {
  return {.recurrent_state = {.heads = heads, .head_dim = head_dim, .conv_taps = conv_taps}};
}

Scratch DeltaAttention::ScratchNeeded() const {
  const int64_t channels = query.rows;
  return {.activations = 6 * channels + decay_down.rows + heads,
          .cpu_kernel = channels,
          .gpu_kernel = 4 * channels,
          .gpu_batched_input = 0,
          .copied_floats = (3 * conv_taps + 1) * channels,
          .gpu_extra_bytes = 0};
}

// The state is decayed, read twice and updated.
AttentionCost DeltaAttention::AttentionWork() const {
  return {.prompt = 0, .decode = 0, .recurrent = int64_t{4} * heads * head_dim * head_dim};
}

std::string DeltaAttention::Describe() const { return fmt::format("delta attention: {} heads of {}", heads, head_dim); }

}  // namespace caravan::model
