// The interface of a weight format. A format is a struct of constants and static functions, with no instruction of any
// processor in it: its functions do 32-bit arithmetic on whatever a *block reader* hands them. That is one word for
// scalar code and CUDA, and a vector with one word from each of several rows for the CPU kernels.
//
// A block reader `b` offers, at byte offsets within the block:
//   b.Word(offset)           32 bits; `offset - kLayout.lead` is a multiple of 4
//   b.Short(offset), b.Byte(offset)
//   b.Half(offset)           an F16, as a float
//   b.ScaleEntry()                this block's entry in a separate scale tensor
// and these conversions:
//   b.Float(bits), b.HalfIn(word, which), b.template Lookup<kTable>(nibbles), b.template Gather<kTable>(index)
//
// A float format defines Value(b, i). An integer format defines kCoding, and its value i, of group g, is
//   Scale(b) * group scale * (code - zero) - MinScale(b) * group minimum
// Small numbers come four to a word, one in each byte: Codes(b, q) for values 4q to 4q + 3, and GroupScales(b, w) and
// GroupMins(b, w), as int8, for groups 4w to 4w + 3. Without groups, both count as 1. A format has a zero or minimums,
// never both, and leaves out the functions that its coding does not call for.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CARAVAN_INLINE __host__ __device__ __forceinline__
#else
#define CARAVAN_INLINE [[gnu::always_inline]] inline
#endif

namespace caravan::kernels::formats {

struct Layout {
  const char* name;
  int ggml_id = -1;
  int values = 1;  // in a block
  int bytes = 0;
  int lead = 0;  // bytes before the block's first whole word
  int scale_entry_bytes =
      0;  // of an entry in a separate scale tensor; the format then defines ScaleIndex(row, block, cols)
  bool fits_bf16 = false;  // every value of this float format is exactly a BF16
};

struct Coding {
  int values;         // that share Scale()
  int group = 0;      // values that share a group scale, if the format has those
  int scale_max = 1;  // the largest group scale, or minus the largest magnitude if they are signed
  int code_max = 0;   // codes are 0 to this
  int zero = 0;
  bool minimums = false;
  bool interleaved = false;   // of each 8 values, the first word of codes has the even ones and the second the odd
  bool float_groups = false;  // GroupScale(b, g) gives a float, in place of GroupScales(b, w)
};

template <class F>
concept IntegerFormat = requires { F::kCoding; };

// Kernels take at least 32 values at a time.
template <class F>
inline constexpr int kStepValues = F::kLayout.values < 32 ? 32 : F::kLayout.values;
template <class F>
inline constexpr int kStepBytes = kStepValues<F> / F::kLayout.values * F::kLayout.bytes;

// Sixteen bytes, for Lookup().
struct NibbleTable {
  uint8_t entries[16];
};

inline constexpr uint32_t kEachByte = 0x01010101;

// The `width`-bit field at `bit` of each of a word's bytes, moved to bit `to` of that byte.
CARAVAN_INLINE auto Fields(auto word, int bit, int width, int to = 0) {
  return (bit >= to ? word >> (bit - to) : word << (to - bit)) & (((1U << width) - 1) << to) * kEachByte;
}

template <class Word>
CARAVAN_INLINE auto AsSigned(Word word) {
  if constexpr (sizeof(Word) == 4) {
    return static_cast<int32_t>(word);
  } else {
    return decltype(word < 0)(word);
  }
}

// The `width`-bit field at `bit` of a word, moved to bit `to`.
CARAVAN_INLINE auto Field(auto word, int bit, int width, int to = 0) {
  return (bit >= to ? word >> (bit - to) : word << (to - bit)) & ((1U << width) - 1) << to;
}

// A word whose byte k is byte_of(k).
CARAVAN_INLINE auto JoinBytes(const auto& byte_of) {
  return byte_of(0) | byte_of(1) << 8 | byte_of(2) << 16 | byte_of(3) << 24;
}

// Each byte less `amount`, as int8. Both are below 128.
CARAVAN_INLINE auto SubtractFromBytes(auto word, uint32_t amount) {
  return (word + (0x80 - amount) * kEachByte) ^ 0x80 * kEachByte;
}

// Bits 0 to 3 of `nibble`, as bit 0 of each of a word's bytes.
CARAVAN_INLINE auto SpreadBits(auto nibble) { return (nibble * 0x00204081U) & kEachByte; }

// Codes from 16 bytes at `offset` whose low nibbles are values 0 to 15, and whose high nibbles are 16 to 31.
CARAVAN_INLINE auto SplitNibbles(const auto& b, int offset, int q) {
  return Fields(b.Word(offset + 4 * (q % 4)), 4 * (q / 4), 4);
}

// Codes from 64 bytes at `offset`: each half covers 128 values, two bits of every byte for each 32 of them.
CARAVAN_INLINE auto SplitPairs(const auto& b, int offset, int q, int to = 0) {
  return Fields(b.Word(offset + 32 * (q / 32) + 4 * (q % 8)), 2 * (q / 8 % 4), 2, to);
}

// Codes from 32 bytes at `offset`: one bit of every byte for each 32 values.
CARAVAN_INLINE auto SplitBits(const auto& b, int offset, int q, int to) {
  return Fields(b.Word(offset + 4 * (q % 8)), q / 8, 1, to);
}

}  // namespace caravan::kernels::formats
