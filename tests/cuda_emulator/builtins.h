// The parts of the CUDA language that the kernels use, for a host compiler.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "tests/cuda_emulator/block.h"

#define __global__
#define __device__
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __expf std::exp

// clang-format off
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct alignas(8) uint2 { uint32_t x, y; };

template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T atomicAdd(T* address, auto value) { return std::exchange(*address, *address + value); }
template <class T> T atomicMax(T* address, T value) { return std::exchange(*address, max(*address, value)); }
// clang-format on

inline unsigned atomicInc(unsigned* address, unsigned most) {
  return std::exchange(*address, *address >= most ? 0 : *address + 1);
}
inline float max(float a, float b) { return std::fmax(a, b); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }

inline void sincospif(float x, float* sin, float* cos) {
  *sin = static_cast<float>(std::sin(x * std::numbers::pi));
  *cos = static_cast<float>(std::cos(x * std::numbers::pi));
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

void cudaGraphSetConditional(unsigned long long handle, unsigned value);

inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __syncwarp() { caravan::emulator::SyncWarp(); }
inline void __syncthreads() { caravan::emulator::SyncBlock(false); }
inline bool __syncthreads_or(bool vote) { return caravan::emulator::SyncBlock(vote); }

template <class T>
T ValueOfLane(T value, unsigned lane) {
  std::memcpy(&value, &caravan::emulator::Exchange(&value, sizeof value)[lane], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, unsigned distance) {
  return ValueOfLane(value, threadIdx.x % 32 ^ distance);
}

template <class T>
T __shfl_up_sync(unsigned /*lanes*/, T value, unsigned distance) {
  return ValueOfLane(value, threadIdx.x % 32 - (threadIdx.x % 32 >= distance ? distance : 0));
}

template <class T>
T __reduce_max_sync(unsigned lanes, T value) {
  for (unsigned distance = 1; distance < 32; distance *= 2) value = max(value, __shfl_xor_sync(lanes, value, distance));
  return value;
}

template <class T>
T __reduce_min_sync(unsigned lanes, T value) {
  return ~__reduce_max_sync(lanes, ~value);
}
