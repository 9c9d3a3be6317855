// Products of integer formats with int8 inputs. Sums within a block are exact, and blocks are added in order.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/lane_block.h"

namespace caravan::cpu {

// What follows from a coding on an instruction set.
template <formats::Coding kCoding, class Isa>
struct Int8Plan {
  using Dot = typename Isa::template Dot<kCoding>;

  static constexpr int kGroupValues = kCoding.group > 0 ? kCoding.group : 32;
  static constexpr int kGroups = kCoding.values / kGroupValues;
  static constexpr int kGroupWords = kGroupValues / 4;
  static constexpr int kPairs = kCoding.values / 32;  // of the inputs' sums
  static constexpr int kChunkBlocks = Int8Chunk::kValues / kCoding.values;

  // The codes' zero is either where a small block's sum starts, or one more kind of minimum.
  static constexpr bool kStartsBelowZero = kCoding.values == 32 && Dot::kZero != 0;
  static constexpr bool kHasOffsets = kCoding.minimums || (Dot::kZero != 0 && !kStartsBelowZero);

  static constexpr Encoding kEncoding{Encoding::Kind::kInt8, kCoding.values, kStartsBelowZero ? Dot::kZero : 0,
                                      kCoding.interleaved};
};

// A block that is unpacked as it is used.
template <class Format, class Isa>
class PackedBlock {
  static constexpr formats::Coding kCoding = Format::kCoding;
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;

 public:
  static constexpr bool kScaled = kCoding.group > 0;
  static constexpr bool kUnrolled = true;

  CARAVAN_INLINE PackedBlock(LaneRows<Format, Isa>& rows, int step, ReadAhead<Format, Isa>& ahead)
      : block_(rows, step), ahead_(ahead) {}

  CARAVAN_INLINE void BeginGroup(int g) const { ahead_.template Advance<Plan::kGroups>(g); }
  CARAVAN_INLINE U Codes(int q) const { return Plan::Dot::PrepareCodes(Format::Codes(block_, q)); }
  CARAVAN_INLINE U FoldedCodes(int q) const {
    const int g = q / Plan::kGroupWords;
    return Plan::Dot::Fold(Codes(q), Format::GroupScales(block_, g / 4), g % 4);
  }
  CARAVAN_INLINE U GroupScale(int g) const {
    if constexpr (kScaled) return Plan::Dot::PrepareScale(Format::GroupScales(block_, g / 4), g % 4);
    return U{};
  }

  // What multiplies the inputs' sums 2p and 2p + 1.
  CARAVAN_INLINE U Offsets(int p) const {
    const int low = 32 * p / Plan::kGroupValues;
    const int high = (32 * p + 16) / Plan::kGroupValues;
    if constexpr (!kScaled) {
      return U{} + 0x00010001;
    } else if constexpr (kCoding.minimums) {
      return Isa::template Widen<false>(Format::GroupMins(block_, low / 4), low % 4, high % 4);
    } else {
      return Isa::template Widen<(kCoding.scale_max < 0)>(Format::GroupScales(block_, low / 4), low % 4, high % 4);
    }
  }

  CARAVAN_INLINE auto Scale() const { return Format::Scale(block_); }
  CARAVAN_INLINE auto NegatedOffsetScale() const {
    if constexpr (kCoding.minimums)
      return -Format::MinScale(block_);
    else
      return Scale() * static_cast<float>(-Plan::Dot::kZero);
  }

 private:
  LaneBlock<Format, Isa> block_;
  ReadAhead<Format, Isa>& ahead_;
};

// A block that was unpacked once, for many tokens.
template <formats::Coding kCoding, class Isa>
class PanelBlock {
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;
  using F = typename Isa::F;

 public:
  static constexpr bool kScaled = kCoding.group > 0 && !Plan::Dot::kFoldsScales;
  static constexpr bool kUnrolled = false;

  CARAVAN_INLINE void Fill(const auto& packed) {
    Repeat<Plan::kGroups>([&](int g) CARAVAN_INLINE_LAMBDA {
      packed.BeginGroup(g);
      Repeat<Plan::kGroupWords>([&](int w) CARAVAN_INLINE_LAMBDA {
        const int q = g * Plan::kGroupWords + w;
        if constexpr (Plan::Dot::kFoldsScales)
          codes_[q] = packed.FoldedCodes(q);
        else
          codes_[q] = packed.Codes(q);
      });
      if constexpr (kScaled) group_scales_[g] = packed.GroupScale(g);
    });
    scale_ = packed.Scale();
    if constexpr (Plan::kHasOffsets) {
      Repeat<Plan::kPairs>([&](int p) CARAVAN_INLINE_LAMBDA { offsets_[p] = packed.Offsets(p); });
      negated_offset_scale_ = packed.NegatedOffsetScale();
    }
  }

  CARAVAN_INLINE void BeginGroup(int /*g*/) const {}
  CARAVAN_INLINE U Codes(int q) const { return codes_[q]; }
  CARAVAN_INLINE U GroupScale(int g) const { return kScaled ? group_scales_[g] : U{}; }
  CARAVAN_INLINE U Offsets(int p) const { return offsets_[p]; }
  CARAVAN_INLINE F Scale() const { return scale_; }
  CARAVAN_INLINE F NegatedOffsetScale() const { return negated_offset_scale_; }

 private:
  U codes_[kCoding.values / 4];
  U group_scales_[Plan::kGroups];
  U offsets_[Plan::kPairs];
  F scale_, negated_offset_scale_;
};

// sums[token][row] += weights . inputs, for block number `block` of the tokens' chunks.
template <formats::Coding kCoding, class Isa, int kVectors, int kTokens, class Block>
CARAVAN_INLINE void MultiplyBlock(const Block* weights, const Int8Chunk* inputs, int block, float* sums) {
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;
  constexpr int kRun = Plan::Dot::kRun;
  const auto each = [](const auto& body) CARAVAN_INLINE_LAMBDA {
    Repeat<kTokens * kVectors>([&](int i) CARAVAN_INLINE_LAMBDA { body(i / kVectors, i % kVectors); });
  };
  const auto input_sums = [&](int t, int p) CARAVAN_INLINE_LAMBDA {
    return Isa::SplatWord(&inputs[t].sums[2 * (block * Plan::kPairs + p)]);
  };
  U dots[kTokens][kVectors];
  const auto add_dots = [&](const auto& scale_of) CARAVAN_INLINE_LAMBDA {
    each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
      float* sum = &sums[t * kTileRows + v * Isa::kLanes];
      const auto scale = scale_of(weights[v]) * inputs[t].scales[block];
      Isa::Store(Isa::MulAdd(Isa::ToFloat(dots[t][v]), scale, Isa::Load(sum)), sum);
    });
  };

  each([&](int t, int v) CARAVAN_INLINE_LAMBDA { dots[t][v] = Plan::kStartsBelowZero ? input_sums(t, 0) : U{}; });
  Repeat<kCoding.values / 4 / kRun, Block::kUnrolled>([&](int run) CARAVAN_INLINE_LAMBDA {
    const int first = run * kRun;
    U codes[kVectors][kRun];
    U scales[kVectors];
    Repeat<kVectors>([&](int v) CARAVAN_INLINE_LAMBDA {
      if (first % Plan::kGroupWords == 0) weights[v].BeginGroup(first / Plan::kGroupWords);
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA { codes[v][w] = weights[v].Codes(first + w); });
      scales[v] = weights[v].GroupScale(static_cast<unsigned>(first) / Plan::kGroupWords);
    });
    each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
      const int8_t* input = &inputs[t].codes[block * kCoding.values + 4 * first];
      U splats[kRun];
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA { splats[w] = Isa::SplatWord(input + 4 * int64_t{w}); });
      dots[t][v] = Plan::Dot::template Add<Block::kScaled>(dots[t][v], codes[v], splats, scales[v]);
    });
  });
  add_dots([](const Block& b) CARAVAN_INLINE_LAMBDA { return b.Scale(); });

  if constexpr (Plan::kHasOffsets) {
    each([&](int t, int v) CARAVAN_INLINE_LAMBDA { dots[t][v] = U{}; });
    Repeat<Plan::kPairs, Block::kUnrolled>([&](int p) CARAVAN_INLINE_LAMBDA {
      each([&](int t, int v) CARAVAN_INLINE_LAMBDA {
        dots[t][v] = Isa::DotPairs(dots[t][v], weights[v].Offsets(p), input_sums(t, p));
      });
    });
    add_dots([](const Block& b) CARAVAN_INLINE_LAMBDA { return b.NegatedOffsetScale(); });
  }
}

// One chunk's blocks of a register tile's rows, unpacked. Formats with the same coding share its code.
template <formats::Coding kCoding, class Isa>
struct Int8Panel {
  static constexpr int kVectors = Isa::kInt8Vectors;

  [[gnu::noinline]] void Multiply(int block_count, const Int8Chunk* inputs, int tokens, float* sums) const {
    ForTokenTiles<Isa::kInt8Tokens>(tokens, [&]<int kTokens>(int first) CARAVAN_INLINE_LAMBDA {
#pragma GCC unroll 1
      for (int block = 0; block < block_count; ++block) {
        MultiplyBlock<kCoding, Isa, kVectors, kTokens>(blocks[block], inputs + first, block,
                                                       sums + int64_t{first} * kTileRows);
      }
    });
  }

  PanelBlock<kCoding, Isa> blocks[Int8Plan<kCoding, Isa>::kChunkBlocks][kVectors];
};

template <class Format, class Isa, class Panel = Int8Panel<Format::kCoding, Isa>>
struct Int8Product {
  using Plan = Int8Plan<Format::kCoding, Isa>;

  static void Tile(const Matrix& weights, int first_row, const Input& input, float* sums) {
    std::memset(sums, 0, sizeof(float) * kTileRows * input.count);
    if constexpr (Isa::kFusesUnpacking) {
      if (input.count == 1) return OneToken(weights, first_row, input, sums);
    }
    ManyTokens(weights, first_row, input, sums);
  }

 private:
  CARAVAN_INLINE static const Int8Chunk* Chunks(const Input& input, unsigned step) {
    return reinterpret_cast<const Int8Chunk*>(input.data + step / Plan::kChunkBlocks * input.chunk_bytes);
  }

  // Streams each vector of rows from end to end.
  static void OneToken(const Matrix& weights, int first_row, const Input& input, float* __restrict sums) {
    const unsigned steps = weights.cols / Format::kCoding.values;
    ReadAhead<Format, Isa> ahead(weights, first_row + Isa::kLanes);
    for (int row = 0; row < kTileRows; row += Isa::kLanes) {
      LaneRows<Format, Isa> rows(weights, first_row + row);
      for (unsigned step = 0; step < steps; ++step) {
        const PackedBlock<Format, Isa> block(rows, step, ahead);
        MultiplyBlock<Format::kCoding, Isa, 1, 1>(&block, Chunks(input, step), step % Plan::kChunkBlocks, sums + row);
      }
    }
  }

  // Goes chunk by chunk, so that each chunk of inputs serves all of the tile's rows while it is in the cache.
  static void ManyTokens(const Matrix& weights, int first_row, const Input& input, float* sums) {
    const int steps = weights.cols / Format::kCoding.values;
    ReadAhead<Format, Isa> ahead(weights, first_row + kTileRows);
    TileRows<Format, Isa> tile(weights, first_row);
    Panel panel;
    for (int step = 0; step < steps; step += Plan::kChunkBlocks) {
      const int blocks = steps - step < Plan::kChunkBlocks ? steps - step : Plan::kChunkBlocks;
      for (int vector = 0; vector < tile.kVectors; vector += Panel::kVectors) {
#pragma GCC unroll 1
        for (int i = 0; i < blocks * Panel::kVectors; ++i) {
          const int block = i / Panel::kVectors;
          const int v = i % Panel::kVectors;
          panel.blocks[block][v].Fill(PackedBlock<Format, Isa>(tile.vectors[vector + v], step + block, ahead));
        }
        panel.Multiply(blocks, Chunks(input, step), input.count, sums + vector * Isa::kLanes);
      }
    }
  }
};

}  // namespace caravan::cpu
