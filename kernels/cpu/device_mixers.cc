// The operations of CpuDevice that token mixers use: RoPE, attention over the KV cache, and the delta rule.

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/device.h"

namespace caravan::kernels {
namespace {

// A page holds one head after another: its keys, then its values.
struct CpuCache : KvCache {
  std::byte* Keys(int head, PageId page = 0) const {
    return memory.As<std::byte>() + page * shape.PageBytes() + int64_t{head} * kPageTokens * shape.HeadBytes();
  }

  CacheShape shape;
  cpu::Memory memory;
};

struct CpuRope : RopeTable {
  struct Rotation {
    float cos, sin;
  };

  Rope rope;
  mutable int64_t batch_number = -1;        // of the batch that `rotations` is for
  mutable std::vector<Rotation> rotations;  // by row and pair
};

struct CpuDeltaState : DeltaState {
  DeltaShape shape;
  cpu::Memory memory;
};

}  // namespace

StatusOr<std::unique_ptr<RopeTable>> CpuDevice::PlaceRope(const Rope& rope) {
  auto table = std::make_unique<CpuRope>();
  table->rope = rope;
  return table;
}

StatusOr<std::unique_ptr<KvCache>> CpuDevice::NewKvCache(const CacheShape& shape, int pages) {
  auto cache = std::make_unique<CpuCache>();
  cache->shape = shape;
  RETURN_IF_ERROR(cache->memory.Reserve(pages * shape.PageBytes()));
  cache->SetStorage(cache->memory.As<std::byte>(), pages, shape.PageBytes());
  return cache;
}

StatusOr<std::unique_ptr<DeltaState>> CpuDevice::NewDeltaState(const DeltaShape& shape, int slots) {
  auto state = std::make_unique<CpuDeltaState>();
  state->shape = shape;
  RETURN_IF_ERROR(state->memory.Reserve(slots * shape.SlotBytes()));
  state->SetStorage(state->memory.As<std::byte>(), slots, shape.SlotBytes());
  return state;
}

void CpuDevice::Rotate(Heads in, const RopeTable& rope_table, Heads out) {
  const auto& table = static_cast<const CpuRope&>(rope_table);
  const Rope& rope = table.rope;
  const int pairs = static_cast<int>(rope.frequencies.size());
  if (std::exchange(table.batch_number, batch_number_) != batch_number_) {
    table.rotations.resize(places_.size() * pairs);
    pool_.ForEachSmall(static_cast<int>(places_.size()), 32 * int64_t{pairs}, [&](int row) {
      for (int pair = 0; pair < pairs; ++pair) {
        // A float32 angle would be off by 0.008 near position 262,144.
        const double angle = places_[row].position * rope.frequencies[pair];
        table.rotations[row * pairs + pair] = {static_cast<float>(rope.amplitude * std::cos(angle)),
                                               static_cast<float>(rope.amplitude * std::sin(angle))};
      }
    });
  }

  const int step = rope.adjacent ? 2 : 1;
  const int partner = rope.adjacent ? 1 : pairs;
  pool_.ForEachSmall(in.first.count, int64_t{in.count} * in.first.width, [&](int row) {
    for (int head = 0; head < in.count; ++head) {
      float* vector = out[head][row];
      if (vector != in[head][row]) std::copy_n(in[head][row], in.first.width, vector);
      for (int pair = 0; pair < pairs; ++pair, vector += step) {
        const auto [cos, sin] = table.rotations[row * pairs + pair];
        const float x = vector[0];
        const float y = vector[partner];
        vector[0] = x * cos - y * sin;
        vector[partner] = x * sin + y * cos;
      }
    }
  });
}

void CpuDevice::StoreKv(Heads keys, Heads values, KvCache& cache) {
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
}

void CpuDevice::Attend(Heads queries, const KvCache& cache, const AttentionOptions& options, Heads out) {
  const auto& paged = static_cast<const CpuCache&>(cache);
  const CacheShape& shape = paged.shape;
  for (size_t s = 0; s < batch_.sequences.size(); ++s) {
    const SequenceRows& sequence = batch_.sequences[s];
    const int group = queries.count / shape.heads;
    for (int head = 0; head < shape.heads; ++head) {
      attention_.Add({shape, paged.Keys(head), sequence.pages.data(), sequence.position, options.scale,
                      cpu::Part(queries, head * group, group, first_rows_[s], sequence.count),
                      cpu::Part(out, head * group, group, first_rows_[s], sequence.count)});
    }
  }
  attention_.Run();
}

void CpuDevice::Decay(const DecayWeights& weights, Heads values) {
  const int dim = values.first.width;
  pool_.ForEachSmall(values.first.count * values.count, dim, [&](int task) {
    const int head = task % values.count;
    kernels_.decay(weights.bias + int64_t{head} * dim, weights.rate[head], weights.floor, dim,
                   values[head][task / values.count]);
  });
}

void CpuDevice::Delta(const DeltaInputs& in, const float* conv, DeltaState& state, Rows out) {
  const auto& slots = static_cast<CpuDeltaState&>(state);
  const DeltaShape& shape = slots.shape;
  const int64_t floats = 3 * int64_t{shape.head_dim};
  auto* scratch = thread_scratch_.ReserveScratch<float>(pool_.size() * floats);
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
    kernels_.delta({shape, part(in.query), part(in.key), part(in.value), part(in.decay), part(in.beta), part(out),
                    conv + channel, memory},
                   scratch + thread * floats);
  });
}

}  // namespace caravan::kernels
