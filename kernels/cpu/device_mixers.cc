// The operations of CpuDevice that remember a sequence: attention over its pages, and the delta rule over its slot.

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cpu/device.h"

namespace caravan {
namespace {

// A page holds one head after another: its keys, then its values.
struct CpuCache : Cache {
  std::byte* Keys(int head, PageId page = 0) const {
    return memory.As<std::byte>() + page * shape.PageBytes() + int64_t{head} * kPageTokens * shape.HeadBytes();
  }

  CacheShape shape;
  cpu::Memory memory;
};

struct CpuDeltaState : DeltaState {
  DeltaShape shape;
  cpu::Memory memory;
};

Heads Part(const Heads& heads, int first_head, int head_count, int first_row, int row_count) {
  return {heads[first_head].Slice(first_row, row_count), head_count, heads.stride};
}

}  // namespace

StatusOr<std::unique_ptr<Cache>> CpuDevice::NewCache(const CacheShape& shape, int pages) {
  auto cache = std::make_unique<CpuCache>();
  cache->shape = shape;
  RETURN_IF_ERROR(cache->memory.Reserve(pages * shape.PageBytes()));
  cache->StoreIn(cache->memory.As<std::byte>(), pages, shape.PageBytes());
  return cache;
}

StatusOr<std::unique_ptr<DeltaState>> CpuDevice::NewDeltaState(const DeltaShape& shape, int slots) {
  auto state = std::make_unique<CpuDeltaState>();
  state->shape = shape;
  RETURN_IF_ERROR(state->memory.Reserve(slots * shape.SlotBytes()));
  state->StoreIn(state->memory.As<std::byte>(), slots, shape.SlotBytes());
  return state;
}

void CpuDevice::Attend(Heads queries, Heads keys, Heads values, float scale, Cache& cache, Heads out) {
  const auto& paged = static_cast<CpuCache&>(cache);
  const CacheShape& shape = paged.shape;
  const int64_t key_bytes = shape.VectorBytes(shape.key_dim);
  const int64_t value_bytes = shape.VectorBytes(shape.value_dim);
  pool_.ForEachSmall(keys.first.count, int64_t{shape.heads} * shape.HeadBytes(), [&](int row) {
    const int offset = places_[row].position % kPageTokens;
    for (int head = 0; head < shape.heads; ++head) {
      std::byte* page = paged.Keys(head, places_[row].page);
      kernels_.store_vector(shape.type, keys[head][row], shape.key_dim, page + offset * key_bytes);
      if (shape.latent) continue;
      kernels_.store_vector(shape.type, values[head][row], shape.value_dim,
                            page + kPageTokens * key_bytes + offset * value_bytes);
    }
  });

  // A task widens each page once for all its queries, so it takes as many as leave every thread something to do.
  const int group = queries.count / shape.heads;
  const int queries_each =
      std::min(CeilDiv(queries.count * queries.first.count, pool_.size()), cpu::AttentionTask::kMaxQueries);
  const int heads_each = CeilDiv(group, CeilDiv(group, queries_each));
  const int tokens_each = queries_each / heads_each;
  attention_tasks_.clear();
  for (size_t s = 0; s < batch_.sequences.size(); ++s) {
    const SequenceRows& sequence = batch_.sequences[s];
    for (int head = 0; head < queries.count;) {
      const int heads = std::min(heads_each, group - head % group);
      for (int token = 0; token < sequence.count; token += tokens_each) {
        const int tokens = std::min(tokens_each, sequence.count - token);
        attention_tasks_.push_back({shape, paged.Keys(head / group), sequence.pages.data(), sequence.position + token,
                                    scale, Part(queries, head, heads, first_rows_[s] + token, tokens),
                                    Part(out, head, heads, first_rows_[s] + token, tokens)});
      }
      head += heads;
    }
  }
  const int64_t floats = cpu::AttentionTask::ScratchFloats(shape);
  auto* scratch = thread_scratch_.Hold<float>(pool_.size() * floats);
  pool_.ForEach(static_cast<int>(attention_tasks_.size()),
                [&](int task, int thread) { kernels_.attend(attention_tasks_[task], scratch + thread * floats); });
}

void CpuDevice::Delta(const DeltaInputs& in, const DeltaWeights& weights, DeltaState& state, Rows out) {
  const auto& slots = static_cast<CpuDeltaState&>(state);
  const DeltaShape& shape = slots.shape;
  const int64_t floats = 4 * int64_t{shape.head_dim};
  auto* scratch = thread_scratch_.Hold<float>(pool_.size() * floats);
  const int sequences = static_cast<int>(batch_.sequences.size());
  pool_.ForEach(shape.heads * sequences, [&](int task, int thread) {
    const int head = task / sequences;
    const SequenceRows& sequence = batch_.sequences[task % sequences];
    const auto part = [&](const Rows& rows) {
      return Heads::Of(rows, shape.heads)[head].Slice(first_rows_[task % sequences], sequence.count);
    };
    float* memory = slots.memory.As<float>() + (int64_t{sequence.slot} * shape.heads + head) * shape.HeadFloats();
    if (sequence.position == 0) std::fill_n(memory, shape.HeadFloats(), 0.0F);
    const int channel = head * shape.head_dim;
    kernels_.delta(
        {shape, part(in.query), part(in.key), part(in.value), part(in.decay), part(in.beta), part(out),
         weights.conv + channel, weights.decay_bias + channel, weights.decay_rate[head], weights.decay_floor, memory},
        scratch + thread * floats);
  });
}

}  // namespace caravan
