// Attention in float32, a page at a time.
#pragma once

#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/loops/stretch.h"
#include "kernels/formats/floats.h"

namespace caravan::cpu {

template <class Isa>
class FloatAttention {
 public:
  FloatAttention(const AttentionTask& task, const StretchSums& sums)
      : task_(task),
        key_dim_(task.shape.key_dim),
        value_dim_(task.shape.value_dim),
        heads_(task.queries.count),
        count_(task.QueryCount()),
        sums_(sums),
        queries_(sums.end),
        scores_(queries_ + kMaxQueries * key_dim_),
        keys_(scores_ + int64_t{kMaxQueries} * kPageTokens),
        values_(task.shape.latent ? keys_ : keys_ + kPageTokens * key_dim_) {
    for (int q = 0; q < count_; ++q) {
      const float* query = task.queries[q % heads_][q / heads_];
      for (int i = 0; i < key_dim_; ++i) queries_[q * key_dim_ + i] = query[i] * task.scale;
      totals_[q] = F{};
    }
  }

  // Widens a page, and fetches the next one meanwhile.
  void Load(const std::byte* page, int count, const std::byte* next) {
    const auto load = [&](int64_t offset, int dim, float* out) {
      const int bytes = task_.shape.VectorBytes(dim);
      for (int i = 0; i < count; ++i, offset += bytes, out += dim) {
        for (int line = 0; line < bytes; line += 64) __builtin_prefetch(next + offset + line, 0, 2);
        Encoder<Isa>::LoadVector(task_.shape.type, page + offset, dim, out);
      }
    };
    load(0, task_.shape.key_dim, keys_);
    if (task_.shape.latent) return;
    load(int64_t{kPageTokens} * task_.shape.VectorBytes(task_.shape.key_dim), task_.shape.value_dim, values_);
  }

  void Score(int count) {
    const Matrix keys{.rows = count, .cols = task_.shape.key_dim, .values = reinterpret_cast<const std::byte*>(keys_)};
    const Input queries{reinterpret_cast<std::byte*>(queries_), count_, key_dim_ * 4};
    for (int i = 0; i < count; i += kTileRows) FloatProduct<formats::F32, Isa>::Tile(keys, i, queries, Scores(0, i));
  }

  // Turns scores into weights, relative to each query's largest score so far.
  void Weigh(int first, int count) {
    const F hidden = Isa::Splat(-__builtin_inff());
    for (int q = 0; q < count_; ++q) {
      const int last_visible = task_.position + q / heads_ - first;
      F top = Isa::Splat(sums_.largest[q]);
      for (int i = 0; i < count; i += Isa::kLanes) {
        const F score = Isa::Iota() + i > last_visible ? hidden : Isa::Load(Scores(q, i));
        Isa::Store(score, Scores(q, i));
        top = score > top ? score : top;
      }
      if (const float largest = Isa::Largest(top); largest > sums_.largest[q]) {
        const float shrink = VectorMath<Isa>::Exp(Isa::Splat(sums_.largest[q] - largest))[0];
        for (int i = 0; i < value_dim_; ++i) sums_.values[q * value_dim_ + i] *= shrink;
        totals_[q] *= shrink;
        sums_.largest[q] = largest;
      }
      for (int i = 0; i < count; i += Isa::kLanes) {
        const F weight = VectorMath<Isa>::Exp(Isa::Load(Scores(q, i)) - sums_.largest[q]);
        Isa::Store(weight, Scores(q, i));
        totals_[q] += weight;
      }
    }
  }

  void Accumulate(int count) {
    const int64_t stride = task_.shape.latent ? key_dim_ : value_dim_;
    for (int i = 0; i < count; i += kTileRows) {
      const int terms = count - i < kTileRows ? count - i : kTileRows;
      for (int column = 0; column < value_dim_; column += kTileRows) {
        ForTokenTiles<Isa::kFloatTokens>(count_, [&]<int kTokens>(int q) CARAVAN_INLINE_LAMBDA {
          AddFloatTile<Isa, kTokens>(Scores(q, i), kTileRows, values_ + i * stride + column, stride, terms,
                                     sums_.values + q * value_dim_ + column, value_dim_);
        });
      }
    }
  }

  void Finish() const {
    for (int q = 0; q < count_; ++q) sums_.totals[q] = Isa::Sum(totals_[q]);
  }

 private:
  using F = typename Isa::F;
  static constexpr int kMaxQueries = AttentionTask::kMaxQueries;

  // Scores lie in tiles: [position / kTileRows][query][position % kTileRows].
  float* Scores(int query, int position) const {
    return &scores_[(position / kTileRows * kMaxQueries + query) * kTileRows + position % kTileRows];
  }

  const AttentionTask& task_;
  const int64_t key_dim_, value_dim_;
  const int heads_, count_;
  const StretchSums sums_;
  float *queries_, *scores_, *keys_, *values_;
  F totals_[kMaxQueries];  // of the weights, still spread over the lanes
};

}  // namespace caravan::cpu
