// The operations of CpuDevice that remember a sequence: attention over its pages, and the delta rule over its slot.

#include <algorithm>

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

  for (size_t s = 0; s < batch_.sequences.size(); ++s) {
    const SequenceRows& sequence = batch_.sequences[s];
    const int group = queries.count / shape.heads;
    for (int head = 0; head < shape.heads; ++head) {
      attention_.Add({shape, paged.Keys(head), sequence.pages.data(), sequence.position, scale,
                      cpu::Part(queries, head * group, group, first_rows_[s], sequence.count),
                      cpu::Part(out, head * group, group, first_rows_[s], sequence.count)});
    }
  }
  attention_.Run();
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
