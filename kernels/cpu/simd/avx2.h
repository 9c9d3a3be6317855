#pragma once

#include "kernels/cpu/simd/x86.h"

namespace caravan::kernels::cpu {

struct Avx2 : X86<Avx2, 8> {
  static constexpr int kInt8Vectors = 1;
  static constexpr int kInt8Tokens = 8;
  static constexpr int kFloatTokens = 3;
  static constexpr int kSpanRows = 4;
  static constexpr int kSpanTokens = 3;
  static constexpr int kPairTokens = 4;
  static constexpr int kWordsAcross = 4;

  // Measurably faster on Zen than the integer broadcast that the compiler would choose.
  CARAVAN_INLINE static U SplatWord(const void* address) {
    U words;
    asm("vbroadcastss %1, %0" : "=x"(words) : "m"(*static_cast<const char(*)[4]>(address)));
    return words;
  }

  CARAVAN_INLINE static U SplatForOneUse(const void* address) { return SplatWord(address); }

  CARAVAN_INLINE static F MulAdd(F a, F b, F sum) { return _mm256_fmadd_ps(a, b, sum); }
  CARAVAN_INLINE static U ExtendHalves(const void* address) { return U(_mm256_cvtepu16_epi32(Quarter(address))); }
  CARAVAN_INLINE static Halves ToHalves(F floats) { return Halves(_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)); }
  CARAVAN_INLINE static F FromHalves(Halves halves) { return _mm256_cvtph_ps(__m128i(halves)); }

  CARAVAN_INLINE static F HalfIn(U words, int which) {
    const U sorted = ShuffleBytes(words, SplatQuarter(_mm_setr_epi32(0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a)));
    const __m256i both = _mm256_permute4x64_epi64(__m256i(sorted), 0xd8);
    return _mm256_cvtph_ps(which == 0 ? _mm256_castsi256_si128(both) : _mm256_extracti128_si256(both, 1));
  }

  // The gather instruction is microcode on Zen, and on Intel since Downfall, and nothing overlaps with it.
  CARAVAN_INLINE static U Gather(const uint32_t* table, const uint32_t* indices) {
    const auto pair = [&](int lane) CARAVAN_INLINE_LAMBDA {
      const auto both = Load<uint64_t>(indices + lane);
      return _mm256_blend_epi32(__m256i(SplatWord(table + static_cast<uint32_t>(both))),
                                __m256i(SplatWord(table + (both >> 32))), 0xaa);
    };
    return U(_mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xcc), _mm256_blend_epi32(pair(4), pair(6), 0xcc),
                                0xf0));
  }

  CARAVAN_INLINE static U DotBytes(U a, U b) { return U(_mm256_maddubs_epi16(__m256i(a), __m256i(b))); }

  // In assembly, or the compiler regroups a chain of these additions into a tree and spills every term.
  CARAVAN_INLINE static U DotPairs(U sum, U a, U b) {
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(__m256i(a), __m256i(b))));
    return sum;
  }

  // Byte products are summed in 16 bits for as long as they cannot overflow, and the one instruction that widens them
  // also applies the group's scale.
  template <formats::Coding kCoding>
  struct Dot {
    // A pair of 8-bit codes would overflow 16 bits at once, so such codes are made signed, and their signs move to the
    // inputs.
    static constexpr bool kSigned = kCoding.code_max > 127;
    static constexpr int kRun = kSigned ? 1 : kCoding.code_max > 64 ? 1 : kCoding.code_max > 32 ? 2 : 4;
    static constexpr int kZero = kSigned ? kCoding.zero - 128 : kCoding.zero;
    static constexpr bool kFoldsScales = false;

    CARAVAN_INLINE static U PrepareCodes(U codes) { return kSigned ? codes ^ 0x80808080 : codes; }
    CARAVAN_INLINE static U PrepareScale(U scales, int byte) {
      return Widen<(kCoding.scale_max < 0)>(scales, byte, byte);
    }

    template <bool kScaled>
    CARAVAN_INLINE static U Add(U sum, const U* codes, const U* inputs, U scale) {
      Shorts dot{};
      Repeat<kRun>([&](int w) CARAVAN_INLINE_LAMBDA {
        const auto code = __m256i(codes[w]);
        const auto input = __m256i(inputs[w]);
        dot += Shorts(kSigned ? _mm256_maddubs_epi16(_mm256_abs_epi8(code), _mm256_sign_epi8(input, code))
                              : _mm256_maddubs_epi16(code, input));
      });
      return DotPairs(sum, U(dot), kScaled ? scale : U{} + 0x00010001);
    }
  };

  // The X86 base class uses the functions below.
  CARAVAN_INLINE static void LoadQuarters(const std::byte* const* rows, int64_t offset, U (&out)[1]) {
    out[0] = U(_mm256_set_m128i(Quarter(rows[4] + offset), Quarter(rows[0] + offset)));
  }
  CARAVAN_INLINE static U SplatQuarter(__m128i quarter) { return U(_mm256_broadcastsi128_si256(quarter)); }
  CARAVAN_INLINE static U ShuffleBytes(U bytes, U picks) {
    return U(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
  }
  template <int kPicks>
  CARAVAN_INLINE static U Pick(U a, U b) {
    return U(_mm256_shuffle_ps(__m256(a), __m256(b), kPicks));
  }
};

}  // namespace caravan::kernels::cpu
