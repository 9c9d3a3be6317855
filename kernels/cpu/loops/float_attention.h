// Attention in float32, a page at a time. Keys and values are widened from `Format` as they are used, which keeps up
// with memory where few queries share them. An FP8 page is widened beforehand, to F32.
#pragma once

#include "kernels/cpu/loops/attention_splits.h"
#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/float_product.h"
#include "kernels/cpu/loops/row_product.h"

namespace caravan::kernels::cpu {

template <class Format, class Isa>
class FloatAttention {
 public:
  FloatAttention(const AttentionTask& task, const SplitSums& sums)
      : task_(task),
        key_dim_(task.shape.key_dim),
        value_dim_(task.shape.value_dim),
        value_stride_(task.shape.latent ? key_dim_ : value_dim_),
        heads_(task.queries.count),
        count_(task.QueryCount()),
        sums_(sums),
        queries_(sums.end),
        scores_(queries_ + kMaxQueries * key_dim_),
        widened_(scores_ + int64_t{kMaxQueries} * kPageTokens) {
    for (int q = 0; q < count_; ++q) {
      const float* query = task.queries[q % heads_][q / heads_];
      for (int i = 0; i < key_dim_; ++i) queries_[q * key_dim_ + i] = query[i] * task.scale;
      totals_[q] = F{};
    }
  }

  void Load(const std::byte* page, int count, const std::byte* next) {
    const CacheShape& shape = task_.shape;
    keys_ = page;
    ahead_ = next;
    if (shape.type == KvType::kFp8) {
      const auto widen = [&](const std::byte* in, int dim, float* out) {
        for (int i = 0; i < count; ++i, in += shape.VectorBytes(dim), out += dim) {
          Encoder<Isa>::LoadVector(shape.type, in, dim, out);
        }
      };
      widen(page, shape.key_dim, widened_);
      if (!shape.latent) {
        widen(page + int64_t{kPageTokens} * shape.VectorBytes(shape.key_dim), shape.value_dim,
              widened_ + kPageTokens * key_dim_);
      }
      keys_ = reinterpret_cast<const std::byte*>(widened_);
    }
    values_ = shape.latent ? keys_ : keys_ + kPageTokens * key_dim_ * kBytes;
  }

  // Computes the query-key scores. Positions past `count` are scored too, and masked later.
  [[gnu::noinline]] void Score(int count) {
    using Loops = SpanLoops<Isa>;
    for (int i = 0; i < count; i += kTileRows) std::memset(Scores(0, i), 0, sizeof(float) * kTileRows * count_);
    for (int i = 0; i < count; i += Loops::kRows) {
      FetchAhead(Loops::kRows * task_.shape.VectorBytes(task_.shape.key_dim));
      Span keys[Loops::kRows];
      Repeat<Loops::kRows>([&](int r) CARAVAN_INLINE_LAMBDA { keys[r].Open(keys_ + (i + r) * key_dim_ * kBytes); });
      ForTokenTiles<Isa::kSpanTokens>(count_, [&]<int kTokens>(int q) CARAVAN_INLINE_LAMBDA {
        Loops::template Multiply<kTokens>(keys, task_.shape.key_dim, queries_ + q * key_dim_, key_dim_, Scores(q, i),
                                          [] {});
      });
    }
  }

  // Applies the causal mask and turns scores into weights, relative to each query's largest score so far.
  [[gnu::noinline]] void OnlineSoftmax(int first, int count) {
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

  [[gnu::noinline]] void Accumulate(int count) {
    for (int i = 0; i < count; i += kTileRows) {
      const int terms = count - i < kTileRows ? count - i : kTileRows;
      for (int column = 0; column < value_dim_; column += kTileRows) {
        if (!task_.shape.latent) FetchAhead(kTileRows * task_.shape.VectorBytes(kTileRows));
        const auto values = [&](int k, int v) CARAVAN_INLINE_LAMBDA {
          Span span;
          span.Open(values_ + ((i + k) * value_stride_ + column) * kBytes);
          return span.Vector(0, v);
        };
        ForTokenTiles<Isa::kFloatTokens>(count_, [&]<int kTokens>(int q) CARAVAN_INLINE_LAMBDA {
          AddFloatTile<Isa, kTokens>(Scores(q, i), kTileRows, values, terms, sums_.values + q * value_dim_ + column,
                                     value_dim_);
        });
      }
    }
  }

  void Finish() const {
    for (int q = 0; q < count_; ++q) sums_.totals[q] = Isa::Sum(totals_[q]);
  }

 private:
  using F = typename Isa::F;
  using Span = RowSpan<Format, Isa>;
  static constexpr int kMaxQueries = AttentionTask::kMaxQueries;
  static constexpr int kBytes = Format::kLayout.bytes;

  // Scores lie in tiles: [position / kTileRows][query][position % kTileRows].
  float* Scores(int query, int position) const {
    return &scores_[(position / kTileRows * kMaxQueries + query) * kTileRows + position % kTileRows];
  }

  // Prefetches the next page at the rate at which this one is consumed.
  CARAVAN_INLINE void FetchAhead(int bytes) {
    for (int line = 0; line < bytes; line += 64) __builtin_prefetch(ahead_ + line, 0, 2);
    ahead_ += bytes;
  }

  const AttentionTask& task_;
  const int64_t key_dim_, value_dim_, value_stride_;
  const int heads_, count_;
  const SplitSums sums_;
  float *queries_, *scores_, *widened_;
  const std::byte *keys_ = nullptr, *values_ = nullptr, *ahead_ = nullptr;
  F totals_[kMaxQueries];  // of the weights, still spread over the lanes
};

}  // namespace caravan::kernels::cpu
