// The GPU's block readers (see formats/block.h), and the unpacking of tiles into tensor-core operands.
#pragma once

#include <array>
#include <bit>
#include <type_traits>

#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/tiling.h"

namespace caravan::kernels::cuda {

template <size_t kSize>
struct TableCopy {
  uint32_t entries[kSize];
};

template <const auto& kTable>
constexpr auto CopyTable() {
  TableCopy<std::size(kTable)> copy{};
  for (size_t i = 0; i < std::size(kTable); ++i) copy.entries[i] = kTable[i];
  return copy;
}

template <const auto& kTable>
static __device__ const auto kTableOnGpu = CopyTable<kTable>();

struct Conversions {
  CARAVAN_DEVICE static float Float(uint32_t bits) { return __uint_as_float(bits); }
  CARAVAN_DEVICE static float HalfIn(uint32_t word, int which) { return HalfValue(word >> (16 * which)); }

  template <formats::NibbleTable kTable>
  CARAVAN_DEVICE static uint32_t Lookup(uint32_t nibbles) {
    constexpr auto kWords = std::bit_cast<TableCopy<4>>(kTable);
    const uint32_t selectors = __byte_perm(nibbles | nibbles >> 4, 0, 0x4420);
    const uint32_t low = __byte_perm(kWords.entries[0], kWords.entries[1], selectors & 0x7777);
    const uint32_t high = __byte_perm(kWords.entries[2], kWords.entries[3], selectors & 0x7777);
    return __byte_perm(low, high, 0x3210 | (selectors >> 1 & 0x4444));
  }

  template <const auto& kTable>
  CARAVAN_DEVICE static uint32_t Gather(uint32_t index) {
    return __ldg(&kTableOnGpu<kTable>.entries[index]);
  }
};

// A block as its file has it, at any alignment.
struct FileBlock : Conversions {
  const uint8_t* bytes;
  uint32_t scale_entry;

  CARAVAN_DEVICE uint32_t Byte(int offset) const { return __ldca(bytes + offset); }
  CARAVAN_DEVICE uint32_t Short(int offset) const { return Byte(offset) | Byte(offset + 1) << 8; }
  CARAVAN_DEVICE uint32_t Word(int offset) const { return Short(offset) | Short(offset + 2) << 16; }
  CARAVAN_DEVICE float Half(int offset) const { return HalfValue(Short(offset)); }
  CARAVAN_DEVICE uint32_t ScaleEntry() const { return scale_entry; }
};

// A unit of a tile in shared memory.
template <class F>
struct TileUnit : Conversions {
  const std::byte* tile;
  int unit;

  CARAVAN_DEVICE uint32_t Word(int offset) const {
    constexpr Tiling kTiling(F::kLayout);
    const unsigned at = offset - kTiling.lead;
    // A narrow unit's offsets are constants, so this is one load for four words.
    if (!kTiling.wide && at < kTiling.body) {
      const uint4 chunk = Read<uint4>(offset - at % 16);
      return at % 16 == 0 ? chunk.x : at % 16 == 4 ? chunk.y : at % 16 == 8 ? chunk.z : chunk.w;
    }
    return Read<uint32_t>(offset);
  }

  CARAVAN_DEVICE uint32_t Short(int offset) const {
    if constexpr (F::kLayout.values == 1) return Word(offset / 4 * 4) >> (offset % 4 * 8) & 0xffff;
    return Read<uint16_t>(offset);
  }

  CARAVAN_DEVICE uint32_t Byte(int offset) const { return Read<uint8_t>(offset); }
  CARAVAN_DEVICE float Half(int offset) const { return HalfValue(Short(offset)); }

  CARAVAN_DEVICE uint32_t ScaleEntry() const {
    constexpr Tiling kTiling(F::kLayout);
    using Entry = std::conditional_t<kTiling.scale_entry_bytes == 1, uint8_t,
                                     std::conditional_t<kTiling.scale_entry_bytes == 2, uint16_t, uint32_t>>;
    return reinterpret_cast<const Entry*>(tile + kTiling.scale_plane)[unit];
  }

  template <class T>
  CARAVAN_DEVICE T Read(int offset) const {
    constexpr Tiling kTiling(F::kLayout);
    return *reinterpret_cast<const T*>(tile + kTiling.Place(unit, offset));
  }
};

CARAVAN_DEVICE float SignedByte(uint32_t word, unsigned which) { return static_cast<int8_t>(word >> (8 * which)); }

// The values of a block from `first + 8 * eighth`, where `first` is a multiple of 32, as the pairs of halves (0, 2),
// (1, 3), (4, 6) and (5, 7). Codes become halves by being written into the mantissa of a power of two.
template <class F>
CARAVAN_DEVICE void UnpackEight(const auto& b, unsigned first, int eighth, uint32_t (&pairs)[4]) {
  if constexpr (formats::IntegerFormat<F>) {
    constexpr formats::Coding kCoding = F::kCoding;
    float scale = F::Scale(b);
    float minimum = 0;
    if constexpr (kCoding.minimums) minimum = F::MinScale(b);
    if constexpr (kCoding.group > 0) {
      static_assert(kCoding.group % 8 == 0 && 32 % kCoding.group == 0);
      constexpr int kGroups = 32 / kCoding.group;
      const unsigned group = first / 32 * kGroups;
      const unsigned byte = group % 4 + 8 * eighth / kCoding.group;
      scale *= SignedByte(F::GroupScales(b, group / 4), byte);
      if constexpr (kCoding.minimums) minimum *= SignedByte(F::GroupMins(b, group / 4), byte);
    }
    const uint32_t codes[2] = {F::Codes(b, first / 4 | 2 * eighth), F::Codes(b, first / 4 | (2 * eighth + 1))};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kCoding.code_max <= 3 && kCoding.minimums && !kCoding.interleaved) {
        // As 4 + code, whose 4 is small enough to leave with the minimum.
        const uint32_t biased = (codes[i / 2] << (i % 2 == 0 ? 8 : 0) & 0x03000300) | InRegister(0x44004400);
        pairs[i] = ScaleAndOffset(biased, PackHalves(scale, fmaf(scale, -4, -minimum)));
      } else {
        const uint32_t top = InRegister(0x64646464);  // of 1024 + code
        const uint32_t biased = kCoding.interleaved ? __byte_perm(codes[i % 2], top, i / 2 == 0 ? 0x4140 : 0x4342)
                                                    : __byte_perm(codes[i / 2], top, i % 2 == 0 ? 0x4240 : 0x4341);
        pairs[i] =
            ScaleAndOffset(SubtractHalves(biased, (0x6400 + kCoding.zero) * 0x10001U), PackHalves(scale, -minimum));
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = first | (8 * eighth + i / 2 * 4 + i % 2);
      pairs[i] = PackHalves(F::Value(b, at), F::Value(b, at | 2));
    }
  }
}

// A tile is multiplied in *panels* of 64 columns, or four products of depth 16. The order of a sum's terms is free, so
// of each 128 columns a lane takes 32 consecutive ones, half in each panel, and the activations are ordered to match.
inline constexpr int kPanelWords = 16;

template <class F>
CARAVAN_DEVICE void UnpackPanel(const std::byte* tile, int panel, uint32_t (&operands)[kPanelWords]) {
  constexpr Tiling kTiling(F::kLayout);
  constexpr unsigned kRowUnits = kTiling.units / kStripRows;
  const unsigned column = panel / 2 * kPiece + threadIdx.x % 4 * 32;
  const unsigned first = column % kTiling.unit_values;
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    const TileUnit<F> unit{
        {}, tile, static_cast<int>((Lane() / 4 + 8 * lower) * kRowUnits + column / kTiling.unit_values)};
#pragma unroll
    for (int eighth = 0; eighth < 2; ++eighth) {
      uint32_t pairs[4];
      UnpackEight<F>(unit, first, panel % 2 * 2 + eighth, pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) operands[8 * eighth + 2 * i + lower] = pairs[i];
    }
  }
}

// A warp starts copying one tile to shared memory.
template <class F>
CARAVAN_DEVICE void FetchTile(std::byte* shared, const std::byte* global) {
  constexpr int kBytes = Tiling(F::kLayout).bytes;
#pragma unroll
  for (int first = 0; first < kBytes; first += 16 * kWarp) {
    const int at = first + 16 * Lane();
    if (first + 16 * kWarp <= kBytes || at < kBytes) CopyAsync(shared + at, global + at);
  }
}

}  // namespace caravan::kernels::cuda
