// Panels of unpacked weights for AMX. Integer sums are exact, so AMX gives the same bits as the vector loops.
#pragma once

#include <algorithm>

#include "kernels/cpu/loops/int8_product.h"
#include "kernels/cpu/simd/amx.h"
#include "kernels/cpu/simd/avx512_bf16.h"

namespace caravan::kernels::cpu {

// Holds (code - zero) * group scale, as one plane of bytes where that fits, else as a low and a high plane.
template <formats::Coding kCoding>
class AmxBlock : public PanelScales<kCoding, Avx512> {
  using Plan = Int8Plan<kCoding, Avx512>;
  using U = Avx512::U;
  using Shorts = Avx512::Shorts;

  static constexpr int kCodeLow = -kCoding.zero;
  static constexpr int kCodeHigh = kCoding.code_max - kCoding.zero;
  static constexpr int kScaleLow = std::min(kCoding.scale_max, 0);
  static constexpr int kScaleHigh = kCoding.scale_max < 0 ? -kCoding.scale_max - 1 : kCoding.scale_max;
  static constexpr int kLow = std::min(kCodeLow * kScaleHigh, kCodeHigh* kScaleLow);
  static constexpr int kHigh = std::max(kCodeLow * kScaleLow, kCodeHigh* kScaleHigh);

 public:
  static constexpr bool kNegated = kHigh == 128 && kLow > -128;  // Q3_K fits in one plane only when negated
  static constexpr int kPlanes = kNegated || (kLow >= -128 && kHigh <= 127) ? 1 : 2;

  template <class Format, class Ahead>
  CARAVAN_INLINE void Fill(const PackedBlock<Format, Avx512, Ahead>& packed) {
    Repeat<Plan::kGroups>([&](int g) CARAVAN_INLINE_LAMBDA {
      packed.BeginGroup(g);
      Shorts scale{};
      if constexpr (kCoding.group > 0) {
        scale = Shorts(Avx512::Widen<(kScaleLow < 0)>(Format::GroupScales(packed.reader(), g / 4), g % 4, g % 4));
      }
      Repeat<Plan::kGroupWords>([&](int w) CARAVAN_INLINE_LAMBDA {
        Put(g * Plan::kGroupWords + w, packed.Codes(g * Plan::kGroupWords + w), kNegated ? -scale : scale);
      });
    });
    this->FillScales(packed);
  }

  U planes[kPlanes][kCoding.values / 4];

 private:
  CARAVAN_INLINE static U Interleave(Shorts even, Shorts odd) {
    return U(_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, __m512i(even), __m512i(odd)));
  }

  CARAVAN_INLINE void Put(int q, U codes, Shorts scale) {
    const auto centred = Shorts(VectorOf<uint8_t, 64>::Type(codes) - static_cast<uint8_t>(kCoding.zero));
    const auto times = [&](Shorts values) CARAVAN_INLINE_LAMBDA {
      return Shorts(_mm512_mullo_epi16(__m512i(values), __m512i(scale)));
    };
    if constexpr (kCoding.group == 0) {
      planes[0][q] = U(centred);
    } else if constexpr (kPlanes == 1 && kLow == 0) {
      planes[0][q] = U(times(centred));
    } else if constexpr (kPlanes == 1) {
      planes[0][q] = Interleave(times(centred), times(centred & -256));
    } else {
      const Shorts even = times(centred << 8 >> 8);
      const Shorts odd = times(centred >> 8);
      planes[0][q] = Interleave(even, odd << 8);
      planes[1][q] = Interleave(even >> 8, odd);
    }
  }
};

template <formats::Coding kCoding>
class AmxPanel {
  using Block = AmxBlock<kCoding>;
  using Tiles = AmxTiles;
  using U = Avx512::U;

  static constexpr int kWords = kCoding.values == 32 ? 8 : 16;

 public:
  static constexpr int kVectors = 2;
  static constexpr int kFetchBytes = 0;

  // A piece is one block by 16 tokens. AMX multiplies each piece while the vector units scale the previous one.
  [[gnu::noinline]] void Multiply(int block_count, const Int8Chunk* inputs, int tokens, float* sums,
                                  const std::byte* /*ahead*/, int /*bytes*/) {
    const int pieces = (tokens + kUnitTokens - 1) / kUnitTokens * block_count;
    Start(0, inputs);
    for (int piece = 0, block = 0, first = 0; piece < pieces; ++piece) {
      Collect();
      const int done_block = block;
      const int done_first = first;
      if (++block == block_count) block = 0, first += kUnitTokens;
      if (first < tokens) Start(block, inputs + first);
      Finish(done_block, inputs + done_first, std::min(tokens - done_first, kUnitTokens),
             sums + int64_t{done_first} * kTileRows);
    }
  }

  Block blocks[Int8Plan<kCoding, Avx512>::kChunkBlocks][kVectors];

 private:
  // Calls body.operator()<kPlane, kVector, kSums>() for each tile of sums.
  CARAVAN_INLINE static void EachTile(const auto& body) {
    body.template operator()<0, 0, 0>();
    body.template operator()<0, 1, 1>();
    if constexpr (Block::kPlanes == 2) {
      body.template operator()<1, 0, 2>();
      body.template operator()<1, 1, 3>();
    }
  }

  template <int kWord = 0>
  CARAVAN_INLINE void Start(int block, const Int8Chunk* inputs) const {
    constexpr int kInputs = 4 + kWord / kWords % 2;
    Tiles::Load<kInputs>(&inputs->codes[block * kCoding.values + 4 * kWord], sizeof(Int8Chunk));
    EachTile([&]<int kPlane, int kVector, int kSums>() CARAVAN_INLINE_LAMBDA {
      if constexpr (kWord == 0) Tiles::Zero<kSums>();
      Tiles::Load<6 + kVector>(&blocks[block][kVector].planes[kPlane][kWord], sizeof(U));
      Tiles::AddInt8<kSums, kInputs, 6 + kVector, kPlane == Block::kPlanes - 1>();
    });
    if constexpr (kWord + kWords < kCoding.values / 4) Start<kWord + kWords>(block, inputs);
  }

  CARAVAN_INLINE void Collect() {
    EachTile([&]<int kPlane, int kVector, int kSums>()
                 CARAVAN_INLINE_LAMBDA { Tiles::Store<kSums>(dots_[kPlane][kVector], sizeof(U)); });
  }

  CARAVAN_INLINE void Finish(int block, const Int8Chunk* inputs, int tokens, float* sums) const {
    ForTokenTiles<8>(tokens, [&]<int kTokens>(int first) CARAVAN_INLINE_LAMBDA {
      BlockDots<kCoding, Avx512, kVectors, kTokens, Block> dots(blocks[block], inputs + first, block);
      dots.Set([&](int t, int v) CARAVAN_INLINE_LAMBDA {
        const U low = dots_[0][v][first + t];
        return Block::kNegated       ? -low
               : Block::kPlanes == 1 ? low
                                     : low + (dots_[Block::kPlanes - 1][v][first + t] << 8);
      });
      dots.AddTo(sums + int64_t{first} * kTileRows);
    });
  }

  Tiles tiles_{kWords};
  U dots_[Block::kPlanes][kVectors][kUnitTokens];
};

// AMX rounds differently from the AVX-512 BF16 instruction, so even a single token must use AMX to get the same bits.
struct AmxBf16Terms : Bf16Terms {
  static constexpr bool kFusesUnpacking = false;
  static constexpr bool kPanelFetches = false;

  static void MultiplyPanel(const float* panel, int terms, const float* inputs, int64_t stride, int tokens, float* sums,
                            const std::byte* /*ahead*/, int /*bytes*/) {
    const int units = (tokens + kUnitTokens - 1) / kUnitTokens;
    ForTokenTiles<2>(units, [&]<int kUnits>(int unit) CARAVAN_INLINE_LAMBDA {
      constexpr int64_t kRowBytes = sizeof(float) * kTileRows;
      constexpr int64_t kSecond = int64_t{kUnitTokens} * kTileRows;
      const float* in = inputs + int64_t{unit} * kUnitTokens * stride;
      float* out = sums + unit * kSecond;
      AmxTiles::Load<0>(out, kRowBytes);
      AmxTiles::Load<1>(out + 16, kRowBytes);
      if constexpr (kUnits == 2) {
        AmxTiles::Load<2>(out + kSecond, kRowBytes);
        AmxTiles::Load<3>(out + kSecond + 16, kRowBytes);
      }
      for (int64_t k = 0; k < terms; k += 16) {
        AmxTiles::Load<4>(in + k, 4 * stride);
        AmxTiles::Load<6>(panel + k * kTileRows, kRowBytes);
        AmxTiles::AddBf16<0, 4, 6>();
        AmxTiles::Load<7>(panel + k * kTileRows + 16, kRowBytes);
        AmxTiles::AddBf16<1, 4, 7>();
        if constexpr (kUnits == 2) {
          AmxTiles::Load<5>(in + kUnitTokens * stride + k, 4 * stride);
          AmxTiles::AddBf16<2, 5, 6>();
          AmxTiles::AddBf16<3, 5, 7>();
        }
      }
      AmxTiles::Store<0>(out, kRowBytes);
      AmxTiles::Store<1>(out + 16, kRowBytes);
      if constexpr (kUnits == 2) {
        AmxTiles::Store<2>(out + kSecond, kRowBytes);
        AmxTiles::Store<3>(out + kSecond + 16, kRowBytes);
      }
    });
  }
};

}  // namespace caravan::kernels::cpu
