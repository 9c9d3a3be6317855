// All the inline PTX of the kernels. Two F16 or BF16 values are packed in one word, the first in its low half.
#pragma once

#include <cstddef>
#include <cstdint>

#define CARAVAN_DEVICE __device__ __forceinline__

namespace caravan::kernels::cuda {

CARAVAN_DEVICE std::byte* SharedMemory() {
  extern __shared__ __align__(1024) std::byte shared_memory[];
  return shared_memory;
}

CARAVAN_DEVICE uint32_t SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Programmatic dependent launch.

CARAVAN_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

CARAVAN_DEVICE void StartNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Memory.

// Copies 16 bytes, or writes zeros if they are not `present`.
CARAVAN_DEVICE void CopyAsync(void* shared, const void* global, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}

CARAVAN_DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

inline constexpr int kMaxPendingCopies = 7;

// Waits until at most `pending` of this thread's committed groups are unfinished.
template <int kTry = 0>
CARAVAN_DEVICE void AwaitCopies(int pending) {
  if constexpr (kTry < kMaxPendingCopies) {
    if (pending > kTry) return AwaitCopies<kTry + 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kTry) : "memory");
}

CARAVAN_DEVICE void AddToGlobal(float* address, float4 v) {
#if __CUDA_ARCH__ >= 900
  atomicAdd(reinterpret_cast<float4*>(address), v);
#else
  atomicAdd(address, v.x), atomicAdd(address + 1, v.y), atomicAdd(address + 2, v.z), atomicAdd(address + 3, v.w);
#endif
}

// Four 8 x 8 matrices; lane l gives the address of row l % 8 of matrix l / 8.
CARAVAN_DEVICE void LoadMatrices(uint32_t (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(SharedAddress(row))
               : "memory");
}

CARAVAN_DEVICE void LoadMatricesTransposed(uint32_t (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// Arithmetic.

CARAVAN_DEVICE uint32_t PackHalves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

CARAVAN_DEVICE uint32_t PackBfloats(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

CARAVAN_DEVICE float HalfValue(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

CARAVAN_DEVICE float FastExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

CARAVAN_DEVICE uint32_t SubtractHalves(uint32_t a, uint32_t b) {
  uint32_t pair;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  return pair;
}

// Multiplies each half of `pair` by the low half of `line`, and adds the high half of `line`.
CARAVAN_DEVICE uint32_t ScaleAndOffset(uint32_t pair, uint32_t line) {
  uint32_t result;
  asm("{ .reg .b16 low, high; .reg .b32 slope, offset;\n"
      "mov.b32 {low, high}, %2; mov.b32 slope, {low, low}; mov.b32 offset, {high, high};\n"
      "fma.rn.f16x2 %0, %1, slope, offset; }"
      : "=r"(result)
      : "r"(pair), "r"(line));
  return result;
}

// Forces a constant into a register, which leaves an instruction's one immediate operand for its mask or selector.
// Blocks are one-dimensional, so threadIdx.y is 0.
CARAVAN_DEVICE uint32_t InRegister(uint32_t constant) { return constant + threadIdx.y; }

// sum += a * b, for 16 x 16 by 16 x 8.
template <bool kBfloat = false>
CARAVAN_DEVICE void Mma(float* sum, const uint32_t* a, uint32_t b0, uint32_t b1) {
#define CARAVAN_MMA(type)                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type   \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "           \
      "{%0,%1,%2,%3};"                                         \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kBfloat) {
    CARAVAN_MMA("bf16");
  } else {
    CARAVAN_MMA("f16");
  }
#undef CARAVAN_MMA
}

// Hopper's asynchronous warpgroup MMA (wgmma), in which four warps share one read of the right-hand side.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWgmma = true;
#else
inline constexpr bool kHasWgmma = false;
#endif

CARAVAN_DEVICE void FenceAsyncProxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
CARAVAN_DEVICE void BeginWgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CARAVAN_DEVICE void CommitWgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
CARAVAN_DEVICE void AwaitWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int kCount>
CARAVAN_DEVICE void FenceRegisters(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}
template <int kCount>
CARAVAN_DEVICE void FenceRegisters(uint32_t (&words)[kCount]) {
#pragma unroll
  for (uint32_t& word : words) asm volatile("" : "+r"(word)::"memory");
}

// sum += a * b, where each of b's 2 * kSums columns is quarter `depth` of a swizzled line of 64 halves.
template <int kSums>
CARAVAN_DEVICE void Wgmma(float (&sum)[kSums], const uint32_t* a, const void* lines, int depth) {
  constexpr uint64_t kSwizzledLines = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1 << 16;
  const uint64_t descriptor = kSwizzledLines | (SharedAddress(lines) / 16 + 2 * depth);
  // clang-format off
#define CARAVAN_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define CARAVAN_16(i) CARAVAN_4(i), CARAVAN_4(i + 4), CARAVAN_4(i + 8), CARAVAN_4(i + 12)
#define CARAVAN_TO_15 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define CARAVAN_TO_31 CARAVAN_TO_15 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define CARAVAN_TO_63 CARAVAN_TO_31 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                                    ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define CARAVAN_WGMMA(n, sums, inputs, ...)                                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" n "k16.f32.f16.f16 {" sums "}, " inputs ", 1, 1, 1, 0;"   \
               : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor) : "memory")
  if constexpr (kSums == 16) {
    CARAVAN_WGMMA("32", CARAVAN_TO_15, "{%16,%17,%18,%19}, %20", CARAVAN_16(0));
  } else if constexpr (kSums == 32) {
    CARAVAN_WGMMA("64", CARAVAN_TO_31, "{%32,%33,%34,%35}, %36", CARAVAN_16(0), CARAVAN_16(16));
  } else {
    static_assert(kSums == 64);
    CARAVAN_WGMMA("128", CARAVAN_TO_63, "{%64,%65,%66,%67}, %68",
                  CARAVAN_16(0), CARAVAN_16(16), CARAVAN_16(32), CARAVAN_16(48));
  }
  // clang-format on
}

}  // namespace caravan::kernels::cuda
