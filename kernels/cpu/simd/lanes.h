// The base of every instruction set: the compiler's vector types, whose operators work lane by lane.
//
// An instruction set is a struct that adds the few operations that have no operator. See Portable for their meaning.
// Every loop is a template on that struct, so the linker never mistakes one set's code for another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/formats/block.h"

#define CARAVAN_INLINE_LAMBDA __attribute__((always_inline))

namespace caravan::kernels::cpu {

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs typedef
};

template <int kCount>
struct Lanes {
  static constexpr int kLanes = kCount;

  using F = typename VectorOf<float, kLanes>::Type;
  using U = typename VectorOf<uint32_t, kLanes>::Type;
  using I = typename VectorOf<int32_t, kLanes>::Type;
  using Halves = typename VectorOf<uint16_t, kLanes>::Type;
  using Bytes = typename VectorOf<uint8_t, kLanes>::Type;
  using Shorts = typename VectorOf<int16_t, 2 * kLanes>::Type;

  template <class V = F>
  CARAVAN_INLINE static V Load(const void* address) {
    V vector;
    std::memcpy(&vector, address, sizeof(V));
    return vector;
  }
  CARAVAN_INLINE static void Store(auto vector, void* address) { std::memcpy(address, &vector, sizeof(vector)); }

  CARAVAN_INLINE static F Splat(float value) { return value - F{}; }
  CARAVAN_INLINE static U SplatWord(const void* address) { return Load<uint32_t>(address) + U{}; }
  CARAVAN_INLINE static F ToFloat(U integers) { return __builtin_convertvector(I(integers), F); }

  CARAVAN_INLINE static I Iota() {
    I index;
    for (int lane = 0; lane < kLanes; ++lane) index[lane] = lane;
    return index;
  }

  // Combines the lanes pairwise, in a fixed order.
  template <class T, int kWidth = kLanes>
  CARAVAN_INLINE static T Reduce(auto vector, auto combine) {
    if constexpr (kWidth == 2) {
      return combine(vector[0], vector[1]);
    } else {
      typename VectorOf<T, kWidth / 2>::Type halves[2];
      std::memcpy(halves, &vector, sizeof(vector));
      return Reduce<T, kWidth / 2>(combine(halves[0], halves[1]), combine);
    }
  }
  CARAVAN_INLINE static float Sum(F vector) {
    return Reduce<float>(vector, [](auto a, auto b) CARAVAN_INLINE_LAMBDA { return a + b; });
  }
  CARAVAN_INLINE static float Largest(F vector) {
    return Reduce<float>(vector, [](auto a, auto b) CARAVAN_INLINE_LAMBDA { return a > b ? a : b; });
  }
};

// Calls body(i) for each i below kCount. Unrolled, it lets `i` pick registers, shifts and offsets.
template <int kCount, bool kUnrolled = true>
CARAVAN_INLINE void Repeat(const auto& body) {
  if constexpr (kUnrolled) {
#pragma GCC unroll 64
    for (int i = 0; i < kCount; ++i) body(i);
  } else {
#pragma GCC unroll 1
    for (int i = 0; i < kCount; ++i) body(i);
  }
}

// Calls body.operator()<value>(), for a value from 1 to kMax.
template <int kMax>
CARAVAN_INLINE void WithConstant(int value, const auto& body) {
  if (kMax == 1 || value == kMax) {
    body.template operator()<kMax>();
  } else if constexpr (kMax > 1) {
    WithConstant<kMax - 1>(value, body);
  }
}

// Covers `count` tokens with calls to body.operator()<kTokens>(first): as many as fit of the widest, then narrower.
template <int kWidest>
CARAVAN_INLINE void ForTokenTiles(int count, const auto& body, int first = 0) {
  constexpr int kHalved = kWidest == 3 ? 4 : 0;  // four tokens run faster as 2 + 2 than as 3 + 1
  for (; first + kWidest <= count && count - first != kHalved; first += kWidest)
    body.template operator()<kWidest>(first);
  if constexpr (kWidest > 1) ForTokenTiles<(kWidest + 1) / 2>(count, body, first);
}

// Like ForTokenTiles(), but with the fewest tiles, the last two of nearly equal width. It takes more code, but avoids a
// narrow tile, which is bound by the latency of its additions and so takes as long as a wide one.
template <int kWidest>
CARAVAN_INLINE void ForEvenTokenTiles(int count, const auto& body) {
  for (int first = 0; first < count;) {
    const int left = count - first;
    const int width = left <= kWidest ? left : left < 2 * kWidest ? (left + 1) / 2 : kWidest;
    WithConstant<kWidest>(width,
                          [&]<int kTokens>() CARAVAN_INLINE_LAMBDA { body.template operator()<kTokens>(first); });
    first += width;
  }
}

}  // namespace caravan::kernels::cpu
