// Plain C++ for any processor, and the definition of what an instruction set provides.
#pragma once

#include "kernels/cpu/simd/lanes.h"
#include "kernels/formats/scalar.h"

namespace caravan::kernels::cpu {

struct Portable : Lanes<4> {
  // The register tiles: vectors of rows, by tokens.
  static constexpr int kInt8Vectors = 1;
  static constexpr int kInt8Tokens = 4;
  static constexpr int kFloatTokens = 1;  // by all of a tile's rows
  static constexpr int kSpanRows = 4;     // single rows, whose values lie along the lanes
  static constexpr int kSpanTokens = 2;
  static constexpr int kPairTokens = 4;  // by two vectors of int16 pairs

  // Whether a few tokens get a separate loop that unpacks weights straight into registers.
  static constexpr bool kFusesUnpacking = false;

  // An optimization barrier: the compiler must compute `words`, and may assume nothing about them afterwards.
  static void DoNotOptimize(U& words) { asm volatile("" : "+m"(words)); }

  static F MulAdd(F a, F b, F sum) { return a * b + sum; }

  // SplatWord(), or what Dot::Add() can take in its place.
  static U SplatForOneUse(const void* address) { return SplatWord(address); }

  // Loads a uint16 for each lane.
  static U ExtendHalves(const void* address) { return __builtin_convertvector(Load<Halves>(address), U); }

  static F FromHalves(Halves halves) { return HalfIn(__builtin_convertvector(halves, U), 0); }
  static Halves ToHalves(F floats) {
    const U magnitude = U(floats) & 0x7fffffff;
    const U subnormal = U(F(magnitude) + 0.5F) & 0x7ff;  // floats near a half are as far apart as subnormal F16s
    const U normal = (magnitude + 0xfff + (magnitude >> 13 & 1) - (112U << 23)) >> 13;
    const U beyond = magnitude > 0x7f800000 ? U{} + 0x7e00 : U{} + 0x7c00;
    const U bits = magnitude < (113U << 23) ? subnormal : magnitude < (143U << 23) ? normal : beyond;
    return __builtin_convertvector(bits | (U(floats) >> 16 & 0x8000), Halves);
  }

  // The low (0) or high (1) F16 of each lane.
  static F HalfIn(U words, int which) { return formats::HalfToFloat<F>(words >> (16 * which)); }

  // words[w][lane] = word w from rows[lane] + offset, for 4 words or kWordsAcross.
  static constexpr int kWordsAcross = 4;
  template <int kWords = 4>
  static void LoadAcross(const std::byte* const* rows, int64_t offset, U* words) {
    for (int w = 0; w < kWords; ++w, offset += 4) {
      const auto word = [&](int lane) { return Load<uint32_t>(rows[lane] + offset); };
      words[w] = U{word(0), word(1), word(2), word(3)};
    }
  }

  // Each byte, which is below 16, becomes that entry of the table.
  static U Lookup(const formats::NibbleTable& table, U nibbles) {
    U words{};
    for (int bit = 0; bit < 32; bit += 8) {
      for (int lane = 0; lane < kLanes; ++lane)
        words[lane] |= uint32_t{table.entries[nibbles[lane] >> bit & 15]} << bit;
    }
    return words;
  }

  static U Gather(const uint32_t* table, const uint32_t* index) {
    return U{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
  }

  // Bytes `low` and `high` of each lane, as two int16.
  template <bool kSigned>
  static U Widen(U words, int low, int high) {
    return (Signed<8>(words, low) & 0xffff) | Signed<8>(words, high) << 16;
  }

  // a . b, for two uint8 and two int8 in each int16, which must hold the result.
  static U DotBytes(U a, U b) {
    return U(Shorts(a & 0x00ff00ff) * (Shorts(b << 8) >> 8) + Shorts(a >> 8 & 0x00ff00ff) * (Shorts(b) >> 8));
  }

  // sum + a . b, for two int16 in each lane.
  static U DotPairs(U sum, U a, U b) {
    return sum + Signed<16>(a, 0) * Signed<16>(b, 0) + Signed<16>(a, 1) * Signed<16>(b, 1);
  }

  // The dot products of a coding's codes with int8 inputs.
  template <formats::Coding kCoding>
  struct Dot {
    static constexpr int kRun = 4;               // words that Add() takes
    static constexpr int kZero = kCoding.zero;   // what is left to subtract from the prepared codes
    static constexpr bool kFoldsScales = false;  // whether panels should hold codes times their group scales

    static U PrepareCodes(U codes) { return codes; }
    static U PrepareScale(U scales, int byte) { return Signed<8>(scales, byte); }

    // sum + scale * (codes . inputs), or without the scale.
    template <bool kScaled>
    static U Add(U sum, const U* codes, const U* inputs, U scale) {
      U dot{};
      for (int w = 0; w < kRun; ++w) {
        const auto even = U(Shorts(codes[w] & 0x00ff00ff) * (Shorts(inputs[w] << 8) >> 8));
        const auto odd = U(Shorts(codes[w] >> 8 & 0x00ff00ff) * (Shorts(inputs[w]) >> 8));
        dot += Signed<16>(even, 0) + Signed<16>(even, 1) + Signed<16>(odd, 0) + Signed<16>(odd, 1);
      }
      return sum + (kScaled ? dot * scale : dot);
    }
  };

 private:
  template <int kBits>
  static U Signed(U words, int index) {
    return U(I(words << (32 - kBits - kBits * index)) >> (32 - kBits));
  }
};

}  // namespace caravan::kernels::cpu
