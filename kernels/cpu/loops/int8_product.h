// Products of integer formats with int8 inputs. Sums within a block are exact, and blocks are added in order.
#pragma once

#include <bit>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/int8_block.h"
#include "kernels/cpu/loops/int8_view.h"

namespace caravan::kernels::cpu {

// The integer sums of one block, for some tokens by some vectors of rows, in registers.
template <formats::Coding kCoding, class Isa, int kVectors, int kTokens, class Block>
class BlockDots {
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;
  using F = typename Isa::F;
  static constexpr int kRun = Plan::Dot::kRun;

 public:
  // For block number `block` of the tokens' chunks.
  CARAVAN_INLINE BlockDots(const Block* weights, const Int8Chunk* inputs, int block)
      : weights_(weights), inputs_(inputs), block_(block) {}

  CARAVAN_INLINE void Set(const auto& dot_of) {
    Each([&](int t, int v) CARAVAN_INLINE_LAMBDA { dots_[t][v] = dot_of(t, v); });
  }

  // Calls between() for each run of words.
  CARAVAN_INLINE void Multiply(const auto& between) {
    if constexpr (Plan::kZeroFromSums) {
      MultiplySums();
      Set([&](int t, int v) CARAVAN_INLINE_LAMBDA { return dots_[t][v] * -Plan::Dot::kZero; });
    } else {
      Set([&](int t, int) CARAVAN_INLINE_LAMBDA { return Plan::kZeroFromInput ? InputSums(t, 0) : U{}; });
    }
    Repeat<kCoding.values / 4 / kRun, Block::kUnrolled>([&](unsigned run) CARAVAN_INLINE_LAMBDA {
      between();
      MultiplyRun(run * kRun);
    });
  }

  // Scales the sums, takes off the minimums, and adds the result to sums[token][row].
  CARAVAN_INLINE void AddTo(float* sums, int token_stride = kTileRows) {
    const auto dot = [&](int t, int v) CARAVAN_INLINE_LAMBDA {
      return kCoding.float_groups ? F(dots_[t][v]) : Isa::ToFloat(dots_[t][v]);
    };
    const auto add = [&](const auto& product_of) CARAVAN_INLINE_LAMBDA {
      Each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
        float* sum = &sums[t * token_stride + v * Isa::kLanes];
        Isa::Store(Isa::MulAdd(product_of(t, v), Isa::Splat(inputs_[t].scales[block_]), Isa::Load(sum)), sum);
      });
    };
    const auto scaled = [&](int t, int v) CARAVAN_INLINE_LAMBDA { return dot(t, v) * weights_[v].Scale(); };
    if constexpr (kCoding.minimums) {
      F products[kTokens][kVectors];
      Each([&](int t, int v) CARAVAN_INLINE_LAMBDA { products[t][v] = scaled(t, v); });
      MultiplySums();
      add([&](int t, int v)
              CARAVAN_INLINE_LAMBDA { return Isa::MulAdd(dot(t, v), -weights_[v].MinScale(), products[t][v]); });
    } else {
      add(scaled);
    }
  }

 private:
  CARAVAN_INLINE static void Each(const auto& body) {
    Repeat<kTokens * kVectors>([&](int i) CARAVAN_INLINE_LAMBDA { body(i / kVectors, i % kVectors); });
  }

  CARAVAN_INLINE static auto Splat(const int8_t* word) {
    if constexpr (kVectors == 1) {
      return Isa::SplatForOneUse(word);
    } else {
      return Isa::SplatWord(word);
    }
  }

  CARAVAN_INLINE U InputSums(int t, int pair) const {
    return Isa::SplatWord(&inputs_[t].sums[2 * (int64_t{block_} * Plan::kPairs + pair)]);
  }

  // Multiplies kRun words of codes, starting at word `first`.
  CARAVAN_INLINE void MultiplyRun(unsigned first) {
    const unsigned group = first / Plan::kGroupWords;
    U codes[kVectors][kRun];
    U scales[kVectors];
    Repeat<kVectors>([&](int v) CARAVAN_INLINE_LAMBDA {
      if (first % Plan::kGroupWords == 0) weights_[v].BeginGroup(group);
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA { codes[v][w] = weights_[v].Codes(first + w); });
      scales[v] = weights_[v].GroupScale(group);
    });
    Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA {
      const int8_t* input = inputs_[t].codes + int64_t{block_} * kCoding.values + 4 * int64_t{first};
      decltype(Splat(input)) splats[kRun];
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA { splats[w] = Splat(input + 4 * int64_t{w}); });
      Repeat<kVectors>([&](int v) CARAVAN_INLINE_LAMBDA {
        U& dot = dots_[t][v];
        if constexpr (kCoding.float_groups) {
          static_assert(kRun == Plan::kGroupWords && kRun == 4);
          const U start =
              Isa::DotPairs(U{}, U{} + ((-Plan::Dot::kZero & 0xffffU) << group % 2 * 16), InputSums(t, group / 2));
          const U whole = Plan::Dot::template Add<false>(start, codes[v], splats, U{});
          dot = U(Isa::MulAdd(Isa::ToFloat(whole), F(scales[v]), F(dot)));
        } else {
          dot = Plan::Dot::template Add<Block::kScaled>(dot, codes[v], splats, scales[v]);
        }
      });
    });
  }

  CARAVAN_INLINE void MultiplySums() {
    Set([](int, int) CARAVAN_INLINE_LAMBDA { return U{}; });
    Repeat<Plan::kPairs, Block::kUnrolled>([&](int p) CARAVAN_INLINE_LAMBDA {
      Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA {
        const U sums = InputSums(t, p);
        Repeat<kVectors>([&](int v) CARAVAN_INLINE_LAMBDA {
          dots_[t][v] = Isa::DotPairs(dots_[t][v], weights_[v].SumFactors(p), sums);
        });
      });
    });
  }

  const Block* weights_;
  const Int8Chunk* inputs_;
  int block_;
  U dots_[kTokens][kVectors];
};

// One chunk's blocks of a register tile's rows, unpacked. Formats with the same coding share its code.
template <formats::Coding kCoding, class Isa>
struct Int8Panel {
  static constexpr int kVectors = Isa::kInt8Vectors;

  static constexpr int kRunValues = 4 * Int8Plan<kCoding, Isa>::Dot::kRun;
  static constexpr int kRuns = kCoding.values / kRunValues;  // in a block

  // For each run, Multiply() can fetch about half as many bytes of weights as the run was unpacked from.
  static constexpr int kRunBits = kVectors * Isa::kLanes * kRunValues * std::bit_width(unsigned{kCoding.code_max});
  static constexpr int kRunFetches = (kRunBits / 2 + 511) / 512;
  static constexpr int kFetchBytes = 64 * kRunFetches * kRuns / kVectors;  // for each block of each vector

  // Multiplies the panel by the tokens. It also prefetches `bytes` from `ahead`, and each full tile of tokens
  // prefetches the next tile's inputs.
  [[gnu::noinline]] void Multiply(int block_count, const Int8Chunk* inputs, int tokens, float* sums,
                                  const std::byte* ahead, int bytes) const {
    constexpr int kInputBytes = Isa::kInt8Tokens * sizeof(Int8Chunk);
    constexpr int kInputFetches = (kInputBytes / 64 * kRunValues + Int8Chunk::kValues - 1) / Int8Chunk::kValues;
    const int tiles = (tokens + Isa::kInt8Tokens - 1) / Isa::kInt8Tokens;
    PacedFetch<2> weights(ahead, bytes, tiles * block_count * kRuns * kRunFetches);
    ForEvenTokenTiles<Isa::kInt8Tokens>(tokens, [&]<int kTokens>(int first) CARAVAN_INLINE_LAMBDA {
      PacedFetch<3> next(inputs + first + kTokens, kInputBytes, Int8Chunk::kValues / kRunValues * kInputFetches);
#pragma GCC unroll 1
      for (int block = 0; block < block_count; ++block) {
        BlockDots<kCoding, Isa, kVectors, kTokens, PanelBlock<kCoding, Isa>> dots(blocks[block], inputs + first, block);
        dots.Multiply([&]() CARAVAN_INLINE_LAMBDA {
          weights.template Step<kRunFetches>();
          if constexpr (kTokens == Isa::kInt8Tokens) next.template Step<kInputFetches>();
        });
        dots.AddTo(sums + int64_t{first} * kTileRows);
      }
    });
  }

  PanelBlock<kCoding, Isa> blocks[Int8Plan<kCoding, Isa>::kChunkBlocks][kVectors];
};

template <class Stored, class Isa>
struct Int8Product {
  using Format = Int8View<Stored>;
  using Plan = Int8Plan<Format::kCoding, Isa>;

  static void Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
    if constexpr (Isa::kFusesUnpacking) {
      constexpr int kFew = formats::GridFormat<Format> ? 1 : 4;  // codebook lookups cost more than fusing saves
      const auto fused = [&]<int kTokens>() { FewTokens<kTokens>(weights, first_row, input, sums); };
      if (input.count <= kFew) return WithConstant<kFew>(input.count, fused);
    }
    ManyTokens<Int8Panel<Format::kCoding, Isa>>(weights, first_row, input, sums);
  }

  // Goes chunk by chunk, so that each chunk of inputs serves all of the tile's rows while it is in the cache.
  template <class Panel>
  static void ManyTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    const int steps = weights.cols / Format::kCoding.values;
    constexpr int kPanelBytes = Panel::kFetchBytes < kBlockBytes / 2 ? Panel::kFetchBytes : kBlockBytes / 2;
    ReadAhead<Format, kBlockBytes - kPanelBytes> ahead(weights, first_row, kTileRows);
    TileRows<Format, Isa> tile(weights, first_row);
    std::memset(sums, 0, sizeof(float) * kTileRows * input.count);
    Panel panel;
    for (int step = 0; step < steps; step += Plan::kChunkBlocks) {
      const int blocks = steps - step < Plan::kChunkBlocks ? steps - step : Plan::kChunkBlocks;
      for (int vector = 0; vector < tile.kVectors; vector += Panel::kVectors) {
#pragma GCC unroll 1
        for (int i = 0; i < blocks * Panel::kVectors; ++i) {
          const int block = i / Panel::kVectors;
          const int v = i % Panel::kVectors;
          panel.blocks[block][v].Fill(PackedBlock(tile.vectors[vector + v], step + block, ahead));
        }
        const int bytes = blocks * Panel::kVectors * kPanelBytes;
        panel.Multiply(blocks, Chunks(input, step), input.count, sums + vector * Isa::kLanes, ahead.Leave(bytes),
                       bytes);
      }
    }
  }

 private:
  static constexpr int kBlockBytes = kVectorStepBytes<Format, Isa>;

  CARAVAN_INLINE static const Int8Chunk* Chunks(const Input& input, unsigned step) {
    return reinterpret_cast<const Int8Chunk*>(input.data + step / Plan::kChunkBlocks * input.chunk_bytes);
  }

  // Streams each vector of rows from end to end.
  template <int kTokens>
  [[gnu::noinline]] static void FewTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    using Cheaper = FusedView<Format>;
    const unsigned steps = weights.cols / Format::kCoding.values;
    ReadAhead<Format, kBlockBytes, /*kTwice=*/true> ahead(weights, first_row, Isa::kLanes);
    for (int row = 0; row < kTileRows; row += Isa::kLanes) {
      typename Isa::F totals[kTokens] = {};
      LaneRows<Cheaper, Isa> rows(weights, first_row + row);
      const auto add = [&](unsigned chunk, unsigned place) CARAVAN_INLINE_LAMBDA {
        const unsigned first = chunk * Plan::kChunkBlocks;
        const PackedBlock block(rows, first + place, ahead);
        BlockDots<Cheaper::kCoding, Isa, 1, kTokens, decltype(block)> dots(&block, Chunks(input, first), place);
        dots.Multiply([] {});
        dots.AddTo(reinterpret_cast<float*>(totals), Isa::kLanes);
      };
      // Unroll for the smallest blocks, where address arithmetic would dominate. Larger blocks are faster in a short
      // loop.
      const unsigned chunks = steps / Plan::kChunkBlocks;
      for (unsigned chunk = 0; chunk < chunks; ++chunk) {
        Repeat<Plan::kChunkBlocks, kTokens == 1 && (kBlockBytes < 256)>(
            [&](unsigned place) CARAVAN_INLINE_LAMBDA { add(chunk, place); });
      }
      if constexpr (Plan::kChunkBlocks > 1) {
#pragma GCC unroll 1
        for (unsigned place = 0; place < steps % Plan::kChunkBlocks; ++place) add(chunks, place);
      }
      Repeat<kTokens>([&](int t) CARAVAN_INLINE_LAMBDA { Isa::Store(totals[t], sums + int64_t{t} * kTileRows + row); });
    }
  }
};

}  // namespace caravan::kernels::cpu
