// kernels/cuda/gpu/ptx.cuh, as the PTX manual describes each instruction. Both kinds of matrix product round alike
// here.
#pragma once

#include <immintrin.h>

#define CARAVAN_DEVICE inline

namespace caravan::kernels::cuda {

using emulator::AwaitCopies;
using emulator::CommitCopies;
using emulator::SharedMemory;

inline void AwaitEarlierKernels() {}
inline void StartNextKernel() {}

inline void CopyAsync(void* shared, const void* global, bool present = true) {
  emulator::StartCopy(shared, present ? global : nullptr);
}

inline void AddToGlobal(float* out, float4 v) { out[0] += v.x, out[1] += v.y, out[2] += v.z, out[3] += v.w; }

inline void LoadMatrices(uint32_t (&m)[4], const void* row) {
  const emulator::LaneValue* rows = emulator::Exchange(row, 16);
  for (int i = 0; i < 4; ++i) m[i] = rows[8 * i + threadIdx.x % 32 / 4].words[threadIdx.x % 4];
}

inline void LoadMatricesTransposed(uint32_t (&m)[4], const void* row) {
  const emulator::LaneValue* rows = emulator::Exchange(row, 16) + threadIdx.x % 4 * 2;
  const unsigned column = threadIdx.x % 32 / 4;
  const auto half = [&](int line) { return rows[line].words[column / 2] >> 16 * (column % 2) & 0xffff; };
  for (int i = 0; i < 4; ++i) m[i] = half(8 * i) | half(8 * i + 1) << 16;
}

inline uint32_t PackHalves(float low, float high) { return _cvtss_sh(low, 0) | uint32_t{_cvtss_sh(high, 0)} << 16; }

inline uint32_t PackBfloats(float low, float high) {
  const auto round = [](uint32_t bits) {
    return bits << 1 > 0xff000000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(__float_as_uint(low)) | round(__float_as_uint(high)) << 16;
}

inline float HalfValue(uint32_t bits) { return _cvtsh_ss(bits & 0xffff); }
inline float FastExp2(float x) { return std::exp2(x); }
inline uint32_t InRegister(uint32_t constant) { return constant; }

inline uint32_t SubtractHalves(uint32_t a, uint32_t b) {
  return PackHalves(HalfValue(a) - HalfValue(b), HalfValue(a >> 16) - HalfValue(b >> 16));
}

inline uint32_t ScaleAndOffset(uint32_t pair, uint32_t line) {
  const auto apply = [&](uint32_t half) { return HalfValue(half) * HalfValue(line) + HalfValue(line >> 16); };
  return PackHalves(apply(pair), apply(pair >> 16));
}

// Four lanes' words, which are eight consecutive values of a row or a column.
inline __m128i Eight(const emulator::LaneValue* lanes, int word) {
  return _mm_setr_epi32(lanes[0].words[word], lanes[1].words[word], lanes[2].words[word], lanes[3].words[word]);
}

// Adds to this lane's four sums of a 16 x 8 product; column(n, half) is half of one of the right-hand side's.
template <bool kBfloat>
void AddProduct(float* sum, const emulator::LaneValue* lanes, const auto& column) {
  const auto widen = [](__m128i v) {
    return kBfloat ? _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(v), 16)) : _mm256_cvtph_ps(v);
  };
  const emulator::LaneValue* row = lanes + threadIdx.x % 32 / 4 * 4;
  for (int i = 0; i < 4; ++i) {
    const int n = threadIdx.x % 4 * 2 + i % 2;
    const __m256 v =
        widen(Eight(row, i / 2)) * widen(column(n, 0)) + widen(Eight(row, 2 + i / 2)) * widen(column(n, 1));
    sum[i] += v[0] + v[1] + (v[2] + v[3]) + (v[4] + v[5] + (v[6] + v[7]));
  }
}

template <bool kBfloat = false>
[[gnu::noinline]] void Mma(float* sum, const uint32_t* a, uint32_t b0, uint32_t b1) {
  const uint32_t words[] = {a[0], a[1], a[2], a[3], b0, b1};
  const emulator::LaneValue* lanes = emulator::Exchange(words, sizeof words);
  AddProduct<kBfloat>(sum, lanes, [&](int n, int half) { return Eight(lanes + 4 * n, 4 + half); });
}

inline constexpr bool kHasWgmma = true;

inline void FenceAsyncProxy() {}
inline void BeginWgmmas() {}
inline void CommitWgmmas() {}
inline void FenceRegisters(auto& /*registers*/) {}

template <int kPending>
void AwaitWgmmas() {}

// The swizzle flips bits 4 to 6 of an address by its bits 7 to 9.
template <int kSums>
[[gnu::noinline]] void Wgmma(float (&sum)[kSums], const uint32_t* a, const std::byte* lines, int depth) {
  const emulator::LaneValue* lanes = emulator::Exchange(a, 16);
  for (int first = 0; first < 2 * kSums; first += 8) {
    AddProduct<false>(sum + first / 2, lanes, [&](int n, int half) {
      const ptrdiff_t address = lines - SharedMemory() + 128 * (first + n) + 32 * depth + 16 * half;
      return *reinterpret_cast<const __m128i*>(SharedMemory() + (address ^ (address >> 3 & 0x70)));
    });
  }
}

}  // namespace caravan::kernels::cuda
