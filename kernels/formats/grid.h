#pragma once

#include "kernels/formats/block.h"
#include "kernels/formats/codebooks.h"

namespace caravan::kernels::formats {

// The IQ1 to IQ3 formats describe 8 values at a time by a codebook entry and signs. Together those make a word of 8
// nibbles, each a rank with the sign above it, and a table turns nibbles into codes.
inline constexpr uint32_t kSignBits = 0x88888888;

template <const auto& kTable, int kCount>
struct Codebook {
  static constexpr int kEntries = kCount;  // the number of entries that a block uses

  static constexpr const uint32_t* Table() { return kTable; }
  CARAVAN_INLINE static auto At(const auto& b, auto index) { return b.template Gather<kTable>(index); }
};

// Such a format names its Codebook as Grid, and defines Index(b, e), the place there of a block's entry e.
template <class F>
concept GridFormat = requires { typename F::Grid; };

// Returns a block's codebook entry e. A reader may have looked the entries up beforehand.
template <class F>
CARAVAN_INLINE auto Entry(const auto& b, int e) {
  if constexpr (requires { b.Entry(e); }) {
    return b.Entry(e);
  } else {
    return F::Grid::At(b, F::Index(b, e));
  }
}

// Bit k of `signs`, as the sign of value k. Four copies of the low seven bits land side by side without a carry.
CARAVAN_INLINE auto SignNibbles(auto signs) {
  return ((signs & 0x7f) * 0x01020408U & kSignBits) | (signs & 0x80) << 24;
}

// The same for seven signs, whose parity is the eighth.
CARAVAN_INLINE auto EvenSignNibbles(auto seven) {
  const auto signs = seven * 0x01020408U & kSignBits;
  return signs | (signs * 0x11111111U & 0x80000000U);
}

// Returns the codes for plus and minus each of `kLevels`. The zero point is the largest level.
template <int... kLevels>
constexpr NibbleTable SignedLevels() {
  constexpr int kValues[] = {kLevels...};
  constexpr int kZero = kValues[sizeof...(kLevels) - 1];
  NibbleTable table{};
  int rank = 0;  // nvcc cannot evaluate it in the loop's own initializer
  for (const int level : kValues) {
    table.entries[rank] = static_cast<uint8_t>(kZero + level);
    table.entries[8 + rank++] = static_cast<uint8_t>(kZero - level);
  }
  return table;
}

template <NibbleTable kTable>
CARAVAN_INLINE auto GridCodes(const auto& b, auto nibbles, int q) {
  return b.template Lookup<kTable>(Fields(nibbles, 4 * (q % 2), 4));
}

// Group scales 2n + 1, from four numbers n in a word's bytes, or in its low 16 bits.
CARAVAN_INLINE auto OddScales(auto bytes) { return bytes << 1 | kEachByte; }
CARAVAN_INLINE auto OddScalesFromNibbles(auto nibbles) {
  const auto pairs = (nibbles | nibbles << 8) & 0x00ff00ff;
  return OddScales((pairs | pairs << 4) & 0x0f0f0f0f);
}

}  // namespace caravan::kernels::formats
