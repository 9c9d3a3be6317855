// Attention over a latent cache in int16, whose products are twice as fast as float32's, a page at a time.
//
// Each vector is scaled to a length of 2^15, so that no dot product overflows and a value keeps about as many bits as
// an F16 has. The latent and the rotated part of a key differ widely in size, so they are scaled separately. Scores and
// weights have one query in each lane.
#pragma once

#include "kernels/cpu/loops/attention_splits.h"
#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/read_ahead.h"

namespace caravan::kernels::cpu {

template <class Isa>
class Int16Attention {
 public:
  Int16Attention(const AttentionTask& task, const SplitSums& sums)
      : task_(task),
        key_dim_(task.shape.key_dim),
        value_dim_(task.shape.value_dim),
        count_(task.QueryCount()),
        sums_(sums),
        queries_(reinterpret_cast<uint32_t*>(sums.end)),
        keys_(queries_ + kMaxQueries * key_dim_ / 2),
        values_(keys_ + kPageTokens * key_dim_ / 2),
        weights_(Values(task.shape.value_dim)),
        scores_(reinterpret_cast<float*>(weights_ + kMaxQueries * kPageTokens / 2)),
        widened_(scores_ + kMaxQueries * kPageTokens) {
    for (int first = 0; first < count_; first += kWidth) {
      for (int v = 0; v < 2; ++v) NarrowQueries(first, v);
    }
  }

  // Converts a page to int16, and pads it with zeros to the end of a tile.
  void Load(const std::byte* page, int count, const std::byte* next) {
    const int64_t bytes = task_.shape.VectorBytes(task_.shape.key_dim);
    next_page_ = next;
    // Each vector is converted one iteration after its scales are computed, to hide the latency of the square root and
    // the division.
    Inverses inverses[2];
    for (int i = 0; i <= count; ++i) {
      if (i < count) {
        float* widened = widened_ + i % 2 * key_dim_;
        Encoder<Isa>::LoadVector(task_.shape.type, page + i * bytes, task_.shape.key_dim, widened);
        inverses[i % 2] = Measure(widened, key_scales_[0][i], key_scales_[1][i]);
      }
      if (i > 0) Narrow(widened_ + (i - 1) % 2 * key_dim_, inverses[(i - 1) % 2], Key(i - 1));
      if (i > 0 && i % 2 == 0) PairValues(i - 2);
    }
    for (int i = count; i % kTokens != 0; ++i) {
      std::memset(Key(i), 0, 2 * key_dim_);
      key_scales_[0][i] = key_scales_[1][i] = 0;
    }
    if (count % 2 != 0) PairValues(count - 1);
  }

  void Score(int count) {
    for (int q = 0; q < count_; q += kWidth) {
      for (int first = 0; first < count; first += kTokens) {
        for (int part = 0; part < 2; ++part) {
          const int64_t from = part == 0 ? 0 : value_dim_ / 2;
          const int64_t pairs = (part == 0 ? value_dim_ : key_dim_ - value_dim_) / 2;
          Multiply<kTokens>(Key(first) + from, key_dim_ / 2, 1, Queries(q) + from * kWidth, pairs,
                            [&](int t, int lane, F dot) CARAVAN_INLINE_LAMBDA {
                              float* score = Scores(first + t, q + lane);
                              const F scale = Isa::Load(&query_scales_[part][q + lane]) * key_scales_[part][first + t];
                              Isa::Store(Isa::MulAdd(dot, scale, part == 0 ? F{} : Isa::Load(score)), score);
                            });
        }
      }
    }
  }

  // Turns scores into weights, relative to each query's largest score so far. The values' scales are folded into the
  // weights, which are then converted to int16 with a scale at which the weighted sum cannot overflow.
  void OnlineSoftmax(int first, int count) {
    const F hidden = Isa::Splat(-__builtin_inff());
    for (int q = 0; q < count_; q += Isa::kLanes) {
      const I last_visible = Isa::template Load<I>(&positions_[q]) - first;
      const F before = Isa::Load(sums_.largest + q);
      F largest = before;
      for (int i = 0; i < count; ++i) {
        const F score = i > last_visible ? hidden : Isa::Load(Scores(i, q));
        largest = score > largest ? score : largest;
      }
      F total{}, sum{}, heaviest{};
      for (int i = 0; i < count; ++i) {
        const F odds = Math::Exp(Isa::Load(Scores(i, q)) - largest);
        const F weight = i > last_visible ? F{} : odds * key_scales_[0][i];
        total += i > last_visible ? F{} : odds;
        sum += weight;
        heaviest = weight > heaviest ? weight : heaviest;
        Isa::Store(weight, Scores(i, q));
      }
      const F shrink = Math::Exp(before - largest);
      const F scale = (heaviest + heaviest > sum ? heaviest : 0.5F * sum) / kLength;
      Isa::Store(largest, sums_.largest + q);
      Isa::Store(Isa::Load(sums_.totals + q) * shrink + total, sums_.totals + q);
      Isa::Store(shrink, &shrinks_[q]);
      Isa::Store(scale, &weight_scales_[q]);

      const F inverse = scale > kMinScale ? 1 / scale : F{};
      for (int i = 0; i < count; i += 2) {
        const U odd = i + 1 < count ? Rounded(Isa::Load(Scores(i + 1, q)), inverse) : U{};
        Isa::Store(Pair(Rounded(Isa::Load(Scores(i, q)), inverse), odd), weights_ + i / 2 * kMaxQueries + q);
      }
    }
  }

  // Adds the weighted values to the sums, and prefetches the next page.
  void Accumulate(int count) {
    const int page_bytes = kPageTokens * task_.shape.VectorBytes(task_.shape.key_dim);
    const int tiles = task_.shape.value_dim / kWidth * ((count_ + kTokens - 1) / kTokens);
    const int fetches = (page_bytes / 64 + tiles - 1) / tiles;
    PacedFetch<2> fetch(next_page_, page_bytes, tiles * fetches);
    for (int column = 0; column < value_dim_; column += kWidth) {
      ForEvenTokenTiles<kTokens>(count_, [&]<int kQueries>(int q) CARAVAN_INLINE_LAMBDA {
        for (int i = 0; i < fetches; ++i) fetch.Step();
        Multiply<kQueries>(weights_ + q, 1, kMaxQueries, Values(column), (count + 1) / 2,
                           [&](int t, int lane, F dot) CARAVAN_INLINE_LAMBDA {
                             float* sum = sums_.values + (q + t) * value_dim_ + column + lane;
                             const F old = Isa::Load(sum) * shrinks_[q + t];
                             Isa::Store(Isa::MulAdd(dot, Isa::Splat(weight_scales_[q + t]), old), sum);
                           });
      });
    }
  }

  void Finish() const {}

 private:
  using F = typename Isa::F;
  using U = typename Isa::U;
  using I = typename Isa::I;
  using Math = VectorMath<Isa>;

  static constexpr int64_t kMaxQueries = AttentionTask::kMaxQueries;
  static constexpr int kWidth = 2 * Isa::kLanes;  // of a tile
  static constexpr int kTokens = Isa::kPairTokens;
  static constexpr int64_t kValueTileWords = (kPageTokens / 2 + 1) * kWidth;  // padded, to spread over the cache's sets
  static constexpr float kLength = 32700;                                     // leaves room for rounding
  static constexpr float kMinScale = 1e-37F;

  CARAVAN_INLINE static U Words(const uint32_t* words) { return Isa::template Load<U>(words); }
  CARAVAN_INLINE static U Pair(U low, U high) { return (low & 0xffff) | high << 16; }
  CARAVAN_INLINE static U Rounded(F values, F factor) {
    return U(Isa::MulAdd(values, factor, Isa::Splat(Math::kRounder)));
  }

  // Calls use(t, first lane, sums) with the sums over k of a[t * token_stride + k * term_stride] . b[k][lane].
  template <int kCount>
  CARAVAN_INLINE static void Multiply(const uint32_t* a, int64_t token_stride, int64_t term_stride, const uint32_t* b,
                                      int64_t terms, const auto& use) {
    U dots[kCount][2];
    SumProducts<kCount>(a, token_stride, term_stride, b, terms, dots);
    Repeat<2 * kCount>(
        [&](int i) CARAVAN_INLINE_LAMBDA { use(i / 2, i % 2 * Isa::kLanes, Isa::ToFloat(dots[i / 2][i % 2])); });
  }

  // This loop is not inlined, so that it has all the registers to itself.
  template <int kCount>
  [[gnu::noinline]] static void SumProducts(const uint32_t* a, int64_t token_stride, int64_t term_stride,
                                            const uint32_t* b, int64_t terms, U (*out)[2]) {
    U dots[kCount][2] = {};
#pragma GCC unroll 1
    for (int64_t k = 0; k < terms; ++k) {
      U lanes[2];
      Repeat<2>([&](int v) CARAVAN_INLINE_LAMBDA {
        lanes[v] = Words(b + (2 * k + v) * Isa::kLanes);
        Isa::DoNotOptimize(lanes[v]);  // or it would be loaded again for each token
      });
      Repeat<kCount>([&](int t) CARAVAN_INLINE_LAMBDA {
        const U splat = Isa::SplatWord(a + t * token_stride + k * term_stride);
        Repeat<2>([&](int v) CARAVAN_INLINE_LAMBDA { dots[t][v] = Isa::DotPairs(dots[t][v], splat, lanes[v]); });
      });
    }
    Repeat<2 * kCount>([&](int i) CARAVAN_INLINE_LAMBDA { out[i / 2][i % 2] = dots[i / 2][i % 2]; });
  }

  CARAVAN_INLINE static float ScaleOf(const float* in, int64_t count) {
    F squares[32 / Isa::kLanes] = {};
    for (const float* end = in + count; in < end;) {
      for (F& sum : squares) sum = Isa::MulAdd(Isa::Load(in), Isa::Load(in), sum), in += Isa::kLanes;
    }
    F total{};
    for (const F sum : squares) total += sum;
    return __builtin_sqrtf(Isa::Sum(total)) * (1 / kLength);
  }

  // The reciprocals of a vector's two scales.
  struct Inverses {
    float latent, rotated;
  };

  CARAVAN_INLINE Inverses Measure(const float* in, float& latent_scale, float& rotated_scale) const {
    rotated_scale = ScaleOf(in + value_dim_, key_dim_ - value_dim_);
    latent_scale = ScaleOf(in, value_dim_);
    const auto inverse = [](float scale) { return scale > 1e-20F ? 1 / scale : 0; };  // smaller scales have underflowed
    return {inverse(latent_scale), inverse(rotated_scale)};
  }

  // Converts a vector to int16. Each output word holds values i and i + kLanes.
  CARAVAN_INLINE void Narrow(const float* in, Inverses inverses, uint32_t* out) const {
    const auto narrow = [&](int64_t from, int64_t to, F inverse) CARAVAN_INLINE_LAMBDA {
      for (int64_t i = from; i < to; i += kWidth) {
        Isa::Store(Pair(Rounded(Isa::Load(in + i), inverse), Rounded(Isa::Load(in + i + Isa::kLanes), inverse)),
                   out + (i >> 1));
      }
    };
    narrow(0, value_dim_, Isa::Splat(inverses.latent));
    narrow(value_dim_, key_dim_, Isa::Splat(inverses.rotated));
  }

  // Interleaves the latents of an even position and the next one.
  CARAVAN_INLINE void PairValues(int position) const {
    const uint32_t* first = Key(position);
    const uint32_t* second = Key(position + 1);
    uint32_t* out = Values(0) + int64_t{position / 2} * kWidth;
    for (int64_t pair = 0, pairs = value_dim_ / 2; pair < pairs; pair += Isa::kLanes, out += kValueTileWords) {
      const U even = Words(first + pair);
      const U odd = Words(second + pair);
      Isa::Store(Pair(even, odd), out);
      Isa::Store(even >> 16 | (odd & 0xffff0000), out + Isa::kLanes);
    }
  }

  // Converts and transposes vector v of the tile that starts at query `first`. Lanes past the last query repeat it.
  void NarrowQueries(int first, int v) {
    const int heads = task_.queries.count;
    const std::byte* rows[Isa::kLanes];
    for (int lane = 0; lane < Isa::kLanes; ++lane) {
      const int place = first + v * Isa::kLanes + lane;
      const int q = place < count_ ? place : count_ - 1;
      const float* query = task_.queries[q % heads][q / heads];
      Narrow(query, Measure(query, query_scales_[0][place], query_scales_[1][place]), Key(lane));
      for (auto& scales : query_scales_) scales[place] *= task_.scale;
      positions_[place] = task_.position + q / heads;
      rows[lane] = reinterpret_cast<const std::byte*>(Key(lane));
    }
    for (int64_t pair = 0; pair < key_dim_ / 2; pair += 4) {
      U words[4];
      Isa::LoadAcross(rows, 4 * pair, words);
      Repeat<4>([&](int w) CARAVAN_INLINE_LAMBDA {
        Isa::Store(words[w], Queries(first) + (pair + w) * kWidth + int64_t{v} * Isa::kLanes);
      });
    }
  }

  uint32_t* Queries(int first) const { return queries_ + first * key_dim_ / 2; }              // [pair][kWidth]
  uint32_t* Key(int position) const { return keys_ + position * key_dim_ / 2; }               // [pair]
  uint32_t* Values(int column) const { return values_ + column / kWidth * kValueTileWords; }  // [two positions][kWidth]
  float* Scores(int position, int query) const { return scores_ + position * kMaxQueries + query; }

  const AttentionTask& task_;
  const int64_t key_dim_, value_dim_;
  const int count_;
  const SplitSums sums_;
  uint32_t *queries_, *keys_, *values_;
  uint32_t* weights_;  // [two positions][query]
  float *scores_, *widened_;
  const std::byte* next_page_ = nullptr;
  float query_scales_[2][kMaxQueries], key_scales_[2][kPageTokens];  // by part
  float weight_scales_[kMaxQueries], shrinks_[kMaxQueries];
  int positions_[kMaxQueries];
};

}  // namespace caravan::kernels::cpu
