// Products in floating point with one row in each lane: of block formats under Precision::kFloat, and of BF16 pairs.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/lane_block.h"

namespace caravan::cpu {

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

// Terms are summed in runs of this many, so that one token has several chains of additions under way.
inline constexpr int kFloatRun = 16;

template <class Isa, class Multiplier>
[[gnu::noinline]] void MultiplyFloatPanel(const float* panel, int terms, const float* inputs, int64_t stride,
                                          int tokens, float* sums) {
  ForTokenTiles<Isa::kFloatTokens>(tokens, [&]<int kTokens>(int first) CARAVAN_INLINE_LAMBDA {
    for (int64_t k = 0; k < terms; k += kFloatRun) {
      const auto weights = [&](int i, int64_t v) CARAVAN_INLINE_LAMBDA {
        return Isa::Load(panel + (k + i) * kTileRows + v * Isa::kLanes);
      };
      AddFloatTile<Isa, kTokens, Multiplier>(inputs + first * stride + k, stride, weights, kFloatRun,
                                             sums + int64_t{first} * kTileRows, kTileRows);
    }
  });
}

// A term is a 32-bit word. These hold one float each; an instruction set may bring terms that hold more.
template <class Isa>
struct FloatTerms {
  static constexpr int kValues = 1;
  static constexpr bool kFusesUnpacking = false;
  static constexpr auto MultiplyPanel = &MultiplyFloatPanel<Isa, Isa>;

  template <class Format>
  CARAVAN_INLINE static auto Unpack(const LaneBlock<Format, Isa>& block, int i) {
    return formats::ValueAt<Format>(block, i);
  }
};

template <class Format, class Isa, class Terms = FloatTerms<Isa>>
struct FloatProduct {
  static void Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
    std::memset(sums, 0, sizeof(float) * kTileRows * input.count);
    if constexpr (Terms::kFusesUnpacking) {
      if (input.count == 1) return OneToken(weights, first_row, reinterpret_cast<const float*>(input.data), sums);
    }
    ManyTokens(weights, first_row, input, sums);
  }

 private:
  using F = typename Isa::F;
  using Ahead = ReadAhead<Format, formats::kStepBytes<Format> * Isa::kLanes>;

  // What is unpacked to float32 comes this way for reference, not for speed, so its code is kept small.
  static constexpr bool kUnrolled = Terms::kValues > 1;
  static constexpr int kStepTerms = formats::kStepValues<Format> / Terms::kValues;
  static constexpr int kPanelSteps = kStepTerms >= 128 ? 1 : 128 / kStepTerms;

  static void OneToken(const Matrix& weights, int first_row, const float* input, float* sums) {
    const int steps = weights.cols / formats::kStepValues<Format>;
    Ahead ahead(weights, first_row, Isa::kLanes);
    for (int row = 0; row < kTileRows; row += Isa::kLanes) {
      LaneRows<Format, Isa> rows(weights, first_row + row);
      F total{};
      for (int step = 0; step < steps; ++step) {
        const LaneBlock<Format, Isa> block(rows, step, ahead);
        constexpr int kRuns = kStepTerms / kFloatRun;
        F runs[kRuns] = {};
        Repeat<kStepTerms>([&](int turn) CARAVAN_INLINE_LAMBDA {
          ahead.template WhileUnpacking<kStepTerms>(turn);
          F& run = runs[turn % kRuns];
          const int i = turn % kRuns * kFloatRun + turn / kRuns;
          run = Terms::MulAdd(Terms::Unpack(block, i), F(Isa::SplatWord(&input[step * kStepTerms + i])), run);
        });
        for (const F run : runs) total += run;
      }
      Isa::Store(total, sums + row);
    }
  }

  static void ManyTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    const int steps = weights.cols / formats::kStepValues<Format>;
    Ahead ahead(weights, first_row, kTileRows);
    TileRows<Format, Isa> tile(weights, first_row);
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
      Terms::MultiplyPanel(reinterpret_cast<const float*>(panel), count * kStepTerms,
                           reinterpret_cast<const float*>(input.data) + first * kStepTerms, input.token_bytes / 4,
                           input.count, sums);
    }
  }
};

}  // namespace caravan::cpu
