// What AVX2 and AVX-512 do alike. Both shuffle within 128-bit quarters.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/simd/lanes.h"

namespace caravan::kernels::cpu {

template <class Isa, int kCount>
struct X86 : Lanes<kCount> {
  using U = typename Lanes<kCount>::U;
  using Shorts = typename Lanes<kCount>::Shorts;

  static constexpr bool kFusesUnpacking = true;

  CARAVAN_INLINE static void DoNotOptimize(U& words) { asm volatile("" : "+v"(words)); }

  // Loads put four rows' bytes in each quarter's place, which leaves a 4 by 4 transposition within the quarters.
  template <int kWords = 4>
  CARAVAN_INLINE static void LoadAcross(const std::byte* const* rows, int64_t offset, U* words) {
    U row[4][kWords / 4];
    Repeat<4>([&](int r) CARAVAN_INLINE_LAMBDA { Isa::LoadQuarters(rows + r, offset, row[r]); });
    Repeat<kWords / 4>([&](int q) CARAVAN_INLINE_LAMBDA {
      const U even01 = Isa::template Pick<0x88>(row[0][q], row[1][q]);
      const U odd01 = Isa::template Pick<0xdd>(row[0][q], row[1][q]);
      const U even23 = Isa::template Pick<0x88>(row[2][q], row[3][q]);
      const U odd23 = Isa::template Pick<0xdd>(row[2][q], row[3][q]);
      words[4 * q] = Isa::template Pick<0x88>(even01, even23);
      words[4 * q + 1] = Isa::template Pick<0x88>(odd01, odd23);
      words[4 * q + 2] = Isa::template Pick<0xdd>(even01, even23);
      words[4 * q + 3] = Isa::template Pick<0xdd>(odd01, odd23);
    });
  }

  CARAVAN_INLINE static U Lookup(const formats::NibbleTable& table, U nibbles) {
    return Isa::ShuffleBytes(Isa::SplatQuarter(Quarter(table.entries)), nibbles);
  }

  // A `high` of -1 gives zero.
  template <bool kSigned>
  CARAVAN_INLINE static U Widen(U words, int low, int high) {
    const U first_byte = U(Isa::Iota() % 4 * 4) * 0x00010001;
    const U picks = first_byte + static_cast<uint32_t>(low | (high < 0 ? 0x80 : high) << 16);
    if constexpr (kSigned) return U(Shorts(Isa::ShuffleBytes(words, picks << 8 | 0x00800080)) >> 8);
    return Isa::ShuffleBytes(words, picks | 0x80008000);
  }

 protected:
  CARAVAN_INLINE static __m128i Quarter(const void* address) {
    return _mm_loadu_si128(static_cast<const __m128i*>(address));
  }
};

}  // namespace caravan::kernels::cpu
