// Products in floating point with one row in each lane: of block formats under Precision::kFloat, and of BF16 pairs.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/lane_block.h"

namespace caravan::kernels::cpu {

// out[token][lane] += sum over k of a[token][k] * b(k, vector)[lane], for kTileRows lanes.
template <class Isa, int kTokens, class Multiplier = Isa>
CARAVAN_INLINE void AddFloatTile(const float* a, int64_t a_stride, const auto& b, int terms, float* out,
                                 int64_t out_stride) {
  using F = typename Isa::F;
  constexpr int kVectors = kTileRows / Isa::kLanes;
  const auto each = [](const auto& body) CARAVAN_INLINE_LAMBDA {
    Repeat<kTokens * kVectors>([&](int i) CARAVAN_INLINE_LAMBDA { body(i % kTokens, i / kTokens); });
  };
  F sums[kTokens][kVectors];
  each([&](int t, int v) CARAVAN_INLINE_LAMBDA { sums[t][v] = F{}; });
#pragma GCC unroll 4
  for (int k = 0; k < terms; ++k) {
    each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
      const auto input = F(Isa::SplatWord(&a[t * a_stride + k]));
      sums[t][v] = Multiplier::MulAdd(b(k, v), input, sums[t][v]);
    });
  }
  asm("" : : : "memory");  // or a caller's loop would keep a second copy of `out` on the stack
  each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
    float* sum = &out[t * out_stride + v * Isa::kLanes];
    Isa::Store(Isa::Load(sum) + sums[t][v], sum);
  });
}

// Terms are summed in runs of this many, so that even one token has several independent chains of additions.
inline constexpr int kFloatRun = 16;

// Multiplies a panel by the tokens. It also prefetches `bytes` from `ahead`, at most half the size of the panel.
template <class Isa, class Multiplier>
[[gnu::noinline]] void MultiplyFloatPanel(const float* panel, int terms, const float* inputs, int64_t stride,
                                          int tokens, float* sums, const std::byte* ahead, int bytes) {
  constexpr int kRunFetches = kFloatRun * kTileRows * sizeof(float) / 2 / 64;
  const int tiles = (tokens + Isa::kFloatTokens - 1) / Isa::kFloatTokens;
  PacedFetch<2> fetch(ahead, bytes, tiles * terms / kFloatRun * kRunFetches);
  ForEvenTokenTiles<Isa::kFloatTokens>(tokens, [&]<int kTokens>(int first) CARAVAN_INLINE_LAMBDA {
    for (int64_t k = 0; k < terms; k += kFloatRun) {
      if (bytes > 0) fetch.Step<kRunFetches>();
      const auto weights = [&](int i, int64_t v) CARAVAN_INLINE_LAMBDA {
        return Isa::Load(panel + (k + i) * kTileRows + v * Isa::kLanes);
      };
      AddFloatTile<Isa, kTokens, Multiplier>(inputs + first * stride + k, stride, weights, kFloatRun,
                                             sums + int64_t{first} * kTileRows, kTileRows);
    }
  });
}

// A term is a 32-bit word of a row. By default it holds one float; an instruction set may define terms that hold more.
template <class Isa>
struct FloatTerms {
  static constexpr int kValues = 1;
  static constexpr bool kFusesUnpacking = false;
  static constexpr bool kPanelFetches = false;  // whether MultiplyPanel does half of the prefetching
  static constexpr auto MultiplyPanel = &MultiplyFloatPanel<Isa, Isa>;

  template <class Format>
  CARAVAN_INLINE static auto Unpack(const LaneBlock<Format, Isa>& block, int i) {
    return formats::ValueAt<Format>(block, i);
  }
};

template <class Format, class Isa, class Terms = FloatTerms<Isa>>
struct FloatProduct {
  static void Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
    if constexpr (Terms::kFusesUnpacking) {
      const auto fused = [&]<int kTokens>() { FewTokens<kTokens>(weights, first_row, input, sums); };
      if (input.count <= kFewTokens) return WithConstant<kFewTokens>(input.count, fused);
    }
    ManyTokens(weights, first_row, input, sums);
  }

 private:
  using F = typename Isa::F;

  static constexpr int kFewTokens = 4;
  static constexpr int kBlockBytes = kVectorStepBytes<Format, Isa>;

  // Unpacking to float32 is the reference path and need not be fast, so it is not unrolled, which keeps the code small.
  static constexpr bool kUnrolled = Terms::kValues > 1;
  static constexpr int kStepTerms = formats::kStepValues<Format> / Terms::kValues;
  static constexpr int kPanelSteps = kStepTerms >= 128 ? 1 : 128 / kStepTerms;

  // Unpacks straight into registers.
  template <int kTokens>
  static void FewTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    static_assert(kStepTerms == kFloatRun);
    const int steps = weights.cols / formats::kStepValues<Format>;
    ReadAhead<Format, kBlockBytes, /*kTwice=*/true> ahead(weights, first_row, Isa::kLanes);
    for (int row = 0; row < kTileRows; row += Isa::kLanes) {
      LaneRows<Format, Isa> rows(weights, first_row + row);
      F totals[kTokens] = {};
      for (int step = 0; step < steps; ++step) {
        const LaneBlock<Format, Isa> block(rows, step, ahead);
        F runs[kTokens] = {};
        Repeat<kStepTerms>([&](int i) CARAVAN_INLINE_LAMBDA {
          ahead.template WhileUnpacking<kStepTerms>(i);
          const F terms = Terms::Unpack(block, i);
          Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA {
            const std::byte* word = input.data + t * input.token_bytes + 4 * (int64_t{step} * kStepTerms + i);
            runs[t] = Terms::MulAdd(terms, Isa::SplatForOneUse(word), runs[t]);
          });
        });
        Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA { totals[t] += runs[t]; });
      }
      Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA { Isa::Store(totals[t], sums + int64_t{t} * kTileRows + row); });
    }
  }

  static void ManyTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    const int steps = weights.cols / formats::kStepValues<Format>;
    constexpr int kPanelBytes = Terms::kPanelFetches ? kBlockBytes / 2 : 0;
    ReadAhead<Format, kBlockBytes - kPanelBytes> ahead(weights, first_row, kTileRows);
    TileRows<Format, Isa> tile(weights, first_row);
    std::memset(sums, 0, sizeof(float) * kTileRows * input.count);
    F panel[kPanelSteps * kStepTerms][TileRows<Format, Isa>::kVectors];
    for (int first = 0; first < steps; first += kPanelSteps) {
      const int count = steps - first < kPanelSteps ? steps - first : kPanelSteps;
#pragma GCC unroll 1
      for (int v = 0; v < tile.kVectors; ++v) {
#pragma GCC unroll 1
        for (int step = 0; step < count; ++step) {
          const LaneBlock<Format, Isa> block(tile.vectors[v], first + step, ahead);
          Repeat<kStepTerms, kUnrolled>([&](int i) CARAVAN_INLINE_LAMBDA {
            ahead.template WhileUnpacking<kStepTerms>(i);
            panel[step * kStepTerms + i][v] = Terms::Unpack(block, i);
          });
        }
      }
      const int bytes = count * tile.kVectors * kPanelBytes;
      Terms::MultiplyPanel(reinterpret_cast<const float*>(panel), count * kStepTerms,
                           reinterpret_cast<const float*>(input.data) + first * kStepTerms, input.token_bytes / 4,
                           input.count, sums, ahead.Leave(bytes), bytes);
    }
  }
};

}  // namespace caravan::kernels::cpu
