#pragma once

#include "kernels/cpu/simd/x86.h"

namespace caravan::kernels::cpu {

// AVX-512 with VNNI.
struct Avx512 : X86<Avx512, 16> {
  static constexpr int kInt8Vectors = 2;
  static constexpr int kInt8Tokens = 8;
  static constexpr int kFloatTokens = 8;
  static constexpr int kSpanRows = 8;
  static constexpr int kSpanTokens = 3;
  static constexpr int kPairTokens = 8;
  static constexpr int kWordsAcross = 8;

  CARAVAN_INLINE static F MulAdd(F a, F b, F sum) { return _mm512_fmadd_ps(a, b, sum); }
  CARAVAN_INLINE static U ExtendHalves(const void* address) { return U(_mm512_cvtepu16_epi32(Load<__m256i>(address))); }
  CARAVAN_INLINE static Halves ToHalves(F floats) { return Halves(_mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)); }
  CARAVAN_INLINE static F FromHalves(Halves halves) { return _mm512_cvtph_ps(__m256i(halves)); }
  CARAVAN_INLINE static F HalfIn(U words, int which) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(words >> (16 * which))));
  }

  // As in Avx2, without the gather instruction.
  CARAVAN_INLINE static U Gather(const uint32_t* table, const uint32_t* indices) {
    const auto pair = [&](int lane) CARAVAN_INLINE_LAMBDA {
      const auto both = Load<uint64_t>(indices + lane);
      U words = SplatWord(table + static_cast<uint32_t>(both));
      asm("vpbroadcastd %1, %0%{%2%}" : "+v"(words) : "m"(table[both >> 32]), "Yk"(__mmask16{0xaaaa}));
      return __m512i(words);
    };
    const auto four = [&](int lane)
                          CARAVAN_INLINE_LAMBDA { return _mm512_mask_blend_epi32(0xcccc, pair(lane), pair(lane + 2)); };
    return U(_mm512_mask_blend_epi32(0xff00, _mm512_mask_blend_epi32(0xf0f0, four(0), four(4)),
                                     _mm512_mask_blend_epi32(0xf0f0, four(8), four(12))));
  }

  CARAVAN_INLINE static U DotBytes(U a, U b) { return U(_mm512_maddubs_epi16(__m512i(a), __m512i(b))); }

  // In assembly, because GCC 12 copies the sum to another register and back around each of the intrinsics.
  CARAVAN_INLINE static U DotPairs(U sum, U a, U b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b));
    return sum;
  }
  CARAVAN_INLINE static U DotQuads(U sum, U codes, U inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(inputs));
    return sum;
  }

  // A memory operand for an instruction with embedded broadcast, which loads one word into every lane.
  struct WordAt {
    const char (*bytes)[4];
  };
  CARAVAN_INLINE static WordAt SplatForOneUse(const void* address) { return {static_cast<const char(*)[4]>(address)}; }
  CARAVAN_INLINE static U DotQuads(U sum, U codes, WordAt inputs) {
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(codes), "m"(*inputs.bytes));
    return sum;
  }

  template <formats::Coding kCoding>
  struct Dot {
    static constexpr int kRun = 4;
    static constexpr int kZero = kCoding.zero;
    static constexpr bool kFoldsScales = kCoding.scale_max > 1 && kCoding.scale_max* kCoding.code_max <= 255;
    // A run's sum that fits 16 bits is scaled and added by one instruction.
    static constexpr bool kShortRuns = 4 * kRun * 127 * kCoding.code_max <= 32767;

    CARAVAN_INLINE static U PrepareCodes(U codes) { return codes; }
    CARAVAN_INLINE static U PrepareScale(U scales, int byte) {
      if constexpr (kShortRuns) return Widen<(kCoding.scale_max < 0)>(scales, byte, -1);
      return U(I(scales << (24 - 8 * byte)) >> 24);
    }
    CARAVAN_INLINE static U Fold(U codes, U scales, int byte) {
      return U(_mm512_mullo_epi16(__m512i(codes), __m512i(Widen<false>(scales, byte, byte))));
    }

    template <bool kScaled>
    CARAVAN_INLINE static U Add(U sum, const U* codes, const auto* inputs, U scale) {
      U dot = kScaled ? U{} : sum;
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA { dot = DotQuads(dot, codes[w], inputs[w]); });
      if constexpr (!kScaled) return dot;
      if constexpr (kShortRuns) return DotPairs(sum, dot, scale);
      sum += dot * scale;
      asm("" : "+v"(sum));  // or the compiler regroups the additions, and spills every term
      return sum;
    }
  };

  // The X86 base class uses the functions below.
  CARAVAN_INLINE static void LoadQuarters(const std::byte* const* rows, int64_t offset, U (&out)[1]) {
    __m512i all = _mm512_castsi256_si512(_mm256_set_m128i(Quarter(rows[4] + offset), Quarter(rows[0] + offset)));
    all = _mm512_inserti32x4(all, Quarter(rows[8] + offset), 2);
    out[0] = U(_mm512_inserti32x4(all, Quarter(rows[12] + offset), 3));
  }
  CARAVAN_INLINE static void LoadQuarters(const std::byte* const* rows, int64_t offset, U (&out)[2]) {
    const auto halves = [&](int row) CARAVAN_INLINE_LAMBDA {
      return _mm512_inserti64x4(_mm512_castsi256_si512(Load<__m256i>(rows[row] + offset)),
                                Load<__m256i>(rows[row + 4] + offset), 1);
    };
    out[0] = U(_mm512_shuffle_i32x4(halves(0), halves(8), 0x88));
    out[1] = U(_mm512_shuffle_i32x4(halves(0), halves(8), 0xdd));
  }
  CARAVAN_INLINE static U SplatQuarter(__m128i quarter) { return U(_mm512_broadcast_i32x4(quarter)); }
  CARAVAN_INLINE static U ShuffleBytes(U bytes, U picks) {
    return U(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
  }
  template <int kPicks>
  CARAVAN_INLINE static U Pick(U a, U b) {
    return U(_mm512_shuffle_ps(__m512(a), __m512(b), kPicks));
  }
};

}  // namespace caravan::kernels::cpu
