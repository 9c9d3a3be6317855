// Products of the float formats. These need no transposing: lanes run along a row, which streams in as it is stored.
//
// Each span of a row is summed lane by lane, and then across the lanes in a fixed order. The spans are added in turn.
#pragma once

#include <array>
#include <type_traits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/encode.h"
#include "kernels/cpu/loops/read_ahead.h"
#include "kernels/formats/floats.h"
#include "kernels/formats/fp8.h"
#include "kernels/formats/scalar.h"

namespace caravan::kernels::cpu {

// One span of one row. Vector(step, v) widens vector v of the 32 values from number `step` on.
template <class Format, class Isa>
class RowSpan {
  using F = typename Isa::F;

 public:
  CARAVAN_INLINE void Open(const std::byte* values) { values_ = values; }
  CARAVAN_INLINE void Open(const Matrix& matrix, int row, int first) {
    Open(matrix.values + (int64_t{row} * matrix.cols + first) * Format::kLayout.bytes);
  }

  CARAVAN_INLINE void Advance() { values_ += kSpanValues * Format::kLayout.bytes; }

  CARAVAN_INLINE F Vector(int64_t step, int64_t v) const {
    const std::byte* at = values_ + (step + v * Isa::kLanes) * Format::kLayout.bytes;
    if constexpr (std::is_same_v<Format, formats::F32>) {
      return Isa::Load(at);
    } else if constexpr (std::is_same_v<Format, formats::F16>) {
      return Isa::FromHalves(Isa::template Load<typename Isa::Halves>(at));
    } else {
      return F(Isa::ExtendHalves(at) << 16);
    }
  }

 private:
  const std::byte* values_;
};

// Each lane loads several bytes, so the values come out interleaved.
template <class Format, class Isa>
  requires std::is_base_of_v<formats::E4m3, Format>
class RowSpan<Format, Isa> {
  using F = typename Isa::F;

 public:
  CARAVAN_INLINE void Open(const Matrix& matrix, int row, int first) {
    values_ = matrix.values + int64_t{row} * matrix.cols + first;
    scales_ = matrix.scales + Format::ScaleIndex(matrix.scale_row + row, first / 32, matrix.cols) * kScaleBytes;
  }

  CARAVAN_INLINE void Advance() {
    values_ += kSpanValues;
    scales_ += Format::ScaleIndex(0, kSpanValues / 32, kSpanValues) * kScaleBytes;
  }

  CARAVAN_INLINE F Vector(uint64_t step, int64_t v) const {
    using U = typename Isa::U;
    constexpr int kEach = kInterleaved<Isa>;
    const std::byte* at = values_ + step + v / kEach * kEach * Isa::kLanes;
    const U bytes = kEach == 4 ? Isa::template Load<U>(at) : Isa::ExtendHalves(at);
    // Two values at once, as the upper halves of floats.
    const U both =
        Isa::DotBytes(U{} + (0x00100010U << v % 2 * 8), bytes) & (Format::kFloatBits | Format::kFloatBits >> 16);
    return F(v % kEach < 2 ? both << 16 : both & 0xffff0000) * Scale(step / 32);
  }

 private:
  static constexpr int kScaleBytes = Format::kLayout.scale_entry_bytes;

  static constexpr auto kByteScales = [] {
    std::array<float, 256> scales{};
    for (uint32_t entry = 0; float& scale : scales) {
      scale = std::bit_cast<float>(Format::ScaleBits(entry++));
      scale = scale < 256 ? scale * Format::kFloatGain : __builtin_inff();
    }
    return scales;
  }();

  CARAVAN_INLINE F Scale(uint8_t block) const {
    const std::byte* entry = scales_ + Format::ScaleIndex(0, block, kSpanValues) * kScaleBytes;
    if constexpr (kScaleBytes == 1) return F(Isa::SplatWord(&kByteScales[static_cast<uint8_t>(*entry)]));
    return F(Format::ScaleBits(Isa::SplatWord(entry))) * Format::kFloatGain;
  }

  const std::byte *values_, *scales_;
};

template <class Format>
concept RowFormat = Format::kLayout.values == 1 || std::is_base_of_v<formats::E4m3, Format>;

// The loops over kRows spans side by side.
template <class Isa>
struct SpanLoops {
  using F = typename Isa::F;
  using U = typename Isa::U;
  static constexpr int kRows = Isa::kSpanRows;
  static constexpr int kVectors = 32 / Isa::kLanes;  // in a step

  // Adds to sums[token][row].
  template <int kTokens, class Span>
  CARAVAN_INLINE static void Multiply(const Span* spans, int count, const float* inputs, int64_t stride, float* sums,
                                      const auto& between) {
    F dots[kTokens][kRows] = {};
    for (int64_t step = 0; step < count; step += 32) {
      between();
      // What is loaded stays in a register: a row's vectors for one token, or else the tokens' inputs for all rows.
      U in[kTokens][kVectors];
      Repeat<kVectors * kRows>([&](int i) CARAVAN_INLINE_LAMBDA {
        const int r = kTokens == 1 ? i / kVectors : i % kRows;
        const int64_t v = kTokens == 1 ? i % kVectors : i / kRows;
        Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA {
          if (r > 0) return;
          in[t][v] = Isa::template Load<U>(inputs + t * stride + step + v * Isa::kLanes);
          Isa::DoNotOptimize(in[t][v]);
        });
        auto weights = U(spans[r].Vector(step, v));
        if constexpr (kTokens > 1) Isa::DoNotOptimize(weights);
        Repeat<kTokens>([&](int t)
                            CARAVAN_INLINE_LAMBDA { dots[t][r] = Isa::MulAdd(F(weights), F(in[t][v]), dots[t][r]); });
      });
    }
    Repeat<kTokens * kRows / 4>([&](int i) CARAVAN_INLINE_LAMBDA {
      const int t = i / (kRows / 4);
      const int r = i % (kRows / 4) * 4;
      float* sum = sums + int64_t{t} * kTileRows + r;
      Isa::Store(Isa::template Load<Four>(sum) + SumEach(&dots[t][r]), sum);
    });
  }

  // Spans that were widened once, for many tokens.
  struct Widened {
    CARAVAN_INLINE F Vector(int64_t step, int64_t v) const { return Isa::Load(values + step + v * Isa::kLanes); }

    alignas(64) float values[kSpanValues];
  };

  // Multiplies widened spans by the tokens. It also prefetches `bytes` from `ahead`, at most one cache line a step.
  [[gnu::noinline]] static void MultiplyMany(const Widened* spans, int count, const float* inputs, int64_t stride,
                                             int tokens, float* sums, const std::byte* ahead, int bytes) {
    PacedFetch<2> fetch(ahead, bytes, count / 32 * ((tokens + Isa::kSpanTokens - 1) / Isa::kSpanTokens));
    ForTokenTiles<Isa::kSpanTokens>(tokens, [&]<int kTokens>(int64_t first) CARAVAN_INLINE_LAMBDA {
      Multiply<kTokens>(spans, count, inputs + first * stride, stride, sums + first * kTileRows,
                        [&]() CARAVAN_INLINE_LAMBDA { fetch.Step(); });
    });
  }

 private:
  using Four = VectorOf<float, 4>::Type;

  // The sums of the lanes of four vectors.
  CARAVAN_INLINE static Four SumEach(const F* vectors) {
    const auto fold = [](F vector) CARAVAN_INLINE_LAMBDA {
      Four quarters[Isa::kLanes / 4];
      std::memcpy(quarters, &vector, sizeof(vector));
      Repeat<Isa::kLanes / 4 - 1>([&](int i) CARAVAN_INLINE_LAMBDA { quarters[0] += quarters[i + 1]; });
      return quarters[0];
    };
    const auto join = [](Four a, Four b) CARAVAN_INLINE_LAMBDA {
      return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
    };
    return join(join(fold(vectors[0]), fold(vectors[1])), join(fold(vectors[2]), fold(vectors[3])));
  }
};

template <class Format, class Isa>
struct RowProduct {
  static constexpr Encoding kEncoding{.kind = Encoding::Kind::kFloatSpans, .interleaved = Format::kLayout.values > 1};

  static void Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
    std::memset(sums, 0, sizeof(float) * kTileRows * input.count);
    input.count == 1 ? OneToken(weights, first_row, input, sums) : ManyTokens(weights, first_row, input, sums);
  }

 private:
  using Loops = SpanLoops<Isa>;
  using Span = RowSpan<Format, Isa>;
  static constexpr int kRows = Loops::kRows;
  static constexpr int kStepBytes = formats::kStepBytes<Format> * kRows;

  // Some rows' spans from one column on. Past the matrix's end they repeat its last row.
  struct Spans {
    CARAVAN_INLINE Spans(const Matrix& weights, int first_row, int spacing, int first)
        : count(weights.cols - first < kSpanValues ? weights.cols - first : kSpanValues) {
      Repeat<kRows>([&](int r) CARAVAN_INLINE_LAMBDA {
        const int row = first_row + r * spacing;
        rows[r].Open(weights, row < weights.rows ? row : weights.rows - 1, first);
      });
    }

    CARAVAN_INLINE void Advance(int left) {
      count = left < kSpanValues ? left : kSpanValues;
      Repeat<kRows>([&](int r) CARAVAN_INLINE_LAMBDA { rows[r].Advance(); });
    }

    Span rows[kRows];
    int count;
  };

  CARAVAN_INLINE static const float* Inputs(const Input& input, int first) {
    return reinterpret_cast<const float*>(input.data + first / kSpanValues * input.chunk_bytes);
  }

  CARAVAN_INLINE static const std::byte* RowAt(const Matrix& weights, int row) {
    return weights.values + row * RowBytes<Format>(weights);
  }

  // Fetches one step's worth of bytes.
  CARAVAN_INLINE static void Fetch(const std::byte* bytes) {
    Repeat<kStepBytes / 64>([&](int line)
                                CARAVAN_INLINE_LAMBDA { __builtin_prefetch(bytes + 64 * int64_t{line}, 0, 2); });
  }

  // The rows that are read together are kRowSpacing rows apart, so that each continues in memory where the previous
  // pass ended. The hardware prefetcher handles such long streams best, except where widening delays the loads.
  static void OneToken(const Matrix& weights, int first_row, const Input& input, float* sums) {
    constexpr int kRowSpacing = kTileRows / kRows;
    const std::byte* ahead = RowAt(weights, first_row + kTileRows);
    for (int row = 0; row < kRowSpacing; ++row) {
      Spans spans(weights, first_row + row, kRowSpacing, 0);
      float totals[kRows] = {};
      for (int first = 0; first < weights.cols; first += kSpanValues, spans.Advance(weights.cols - first)) {
        Loops::template Multiply<1>(spans.rows, spans.count, Inputs(input, first), 0, totals,
                                    [&]() CARAVAN_INLINE_LAMBDA {
                                      if constexpr (Format::kLayout.values > 1) Fetch(ahead), ahead += kStepBytes;
                                    });
      }
      for (int r = 0; r < kRows; ++r) sums[row + r * kRowSpacing] = totals[r];
    }
  }

  // Goes span by span, so that each span of inputs serves all of the tile's rows while it is in the cache.
  static void ManyTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    const std::byte* ahead = RowAt(weights, first_row + kTileRows);
    const bool few = input.count * 64 < Isa::kSpanTokens * kStepBytes;  // too few tokens to hide all prefetches
    typename Loops::Widened panel[kRows];
    for (int first = 0; first < weights.cols; first += kSpanValues) {
      for (int row = 0; row < kTileRows; row += kRows) {
        const Spans spans(weights, first_row + row, 1, first);
        for (int64_t step = 0; step < spans.count; step += 32) {
          if (few) Fetch(ahead + step / 32 * kStepBytes);
          Repeat<kRows * Loops::kVectors>([&](int i) CARAVAN_INLINE_LAMBDA {
            const int r = i / Loops::kVectors;
            const int64_t v = i % Loops::kVectors;
            Isa::Store(spans.rows[r].Vector(step, v), panel[r].values + step + v * Isa::kLanes);
          });
        }
        const int bytes = spans.count / 32 * kStepBytes;
        Loops::MultiplyMany(panel, spans.count, Inputs(input, first), input.token_bytes / 4, input.count, sums + row,
                            ahead, bytes);
        ahead += bytes;
      }
    }
  }
};

}  // namespace caravan::kernels::cpu
