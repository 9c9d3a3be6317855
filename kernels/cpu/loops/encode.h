// Converts activations to smaller types, for matrix products and for the KV cache.
#pragma once

#include "kernels/cpu/loops/vector_math.h"

namespace caravan::kernels::cpu {

// In an interleaved span, the values of each run of this many vectors are distributed among them round-robin.
template <class Isa>
inline constexpr int kInterleaved = Isa::kLanes > 8 ? 2 : 4;

template <class Isa>
struct Encoder {
  using F = typename Isa::F;
  using U = typename Isa::U;
  using Halves = typename Isa::Halves;
  using Math = VectorMath<Isa>;

  static void Encode(const Encoding& encoding, const float* in, int count, const Input& token) {
    if (encoding.kind == Encoding::Kind::kFloatSpans) {
      for (int first = 0; first < count; first += kSpanValues) {
        CopySpan(in + first, count - first < kSpanValues ? count - first : kSpanValues, encoding.interleaved,
                 reinterpret_cast<float*>(token.data + first / kSpanValues * token.chunk_bytes));
      }
      return;
    }
    if (encoding.kind != Encoding::Kind::kInt8) {
      return StoreVector(encoding.kind == Encoding::Kind::kBf16 ? KvType::kBf16 : KvType::kF32, in, count, token.data);
    }
    const auto chunk = [&](int first) -> Int8Chunk& {
      return *reinterpret_cast<Int8Chunk*>(token.data + first / Int8Chunk::kValues * token.chunk_bytes);
    };
    for (int first = 0; first < count; first += Int8Chunk::kValues) {
      const int values = count - first < Int8Chunk::kValues ? count - first : Int8Chunk::kValues;
      Quantize(encoding.block, in + first, values, chunk(first));
    }
    // The sums take a separate pass, because a load that closely follows narrower stores stalls until they reach the
    // cache.
    for (int first = 0; first < count; first += Int8Chunk::kValues) {
      SumCodes(encoding.zero, chunk(first));
      if (encoding.interleaved) Interleave(chunk(first));
    }
  }

  static void StoreVector(KvType type, const float* in, int count, std::byte* out) {
    switch (type) {
      case KvType::kF32:
        std::memcpy(out, in, sizeof(float) * count);
        return;
      case KvType::kF16:
        for (int64_t i = 0; i < count; i += Isa::kLanes) Isa::Store(Isa::ToHalves(Isa::Load(in + i)), out + 2 * i);
        return;
      case KvType::kBf16:
        for (int64_t i = 0; i < count; i += Isa::kLanes) {
          Isa::Store(__builtin_convertvector(RoundBits(Isa::Load(in + i), 16), Halves), out + 2 * i);
        }
        return;
      case KvType::kFp8:
        return StoreFp8(in, count, out);
    }
  }

  CARAVAN_INLINE static void LoadVector(KvType type, const std::byte* in, int count, float* out) {
    const auto each = [&](const auto& load) CARAVAN_INLINE_LAMBDA {
      for (int64_t i = 0; i < count; i += Isa::kLanes) Isa::Store(load(i), out + i);
    };
    const auto halves = [&](int64_t i) CARAVAN_INLINE_LAMBDA { return Isa::template Load<Halves>(in + 2 * i); };
    switch (type) {
      case KvType::kF32:
        return each([&](int64_t i) CARAVAN_INLINE_LAMBDA { return Isa::Load(in + 4 * i); });
      case KvType::kF16:
        return each([&](int64_t i) CARAVAN_INLINE_LAMBDA { return Isa::FromHalves(halves(i)); });
      case KvType::kBf16:
        return each([&](int64_t i) CARAVAN_INLINE_LAMBDA { return Isa::ExtendHalves(in + 2 * i) << 16; });
      case KvType::kFp8:
        const float scale = Isa::template Load<float>(in + count) * 256;  // read as F16, E4M3 bits are 1/256 of it
        return each([&](int64_t i) CARAVAN_INLINE_LAMBDA {
          const Halves bytes = __builtin_convertvector(Isa::template Load<typename Isa::Bytes>(in + i), Halves);
          return Isa::FromHalves((bytes + (bytes & 0x80)) << 7) * scale;
        });
    }
  }

 private:
  static void CopySpan(const float* __restrict in, int count, bool interleaved, float* out) {
    if (!interleaved) return static_cast<void>(std::memcpy(out, in, sizeof(float) * count));
    constexpr int kEach = kInterleaved<Isa>;
    for (int first = 0; first < count; first += kEach * Isa::kLanes) {
      for (int lane = 0; lane < Isa::kLanes; ++lane) {
        for (int v = 0; v < kEach; ++v) out[first + v * Isa::kLanes + lane] = in[first + lane * kEach + v];
      }
    }
  }

  // A float's bits without the lowest `dropped`, rounded to even. NaN stays NaN.
  CARAVAN_INLINE static U RoundBits(F value, int dropped) {
    const auto bits = U(value);
    const U rounded = bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1);
    return ((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x00400000 : rounded) >> dropped;
  }

  // 1 / scale, or 0 where that would overflow.
  CARAVAN_INLINE static float Inverse(float scale) { return scale > 1e-37F ? 1 / scale : 0; }

  static void StoreFp8(const float* in, int count, std::byte* out) {
    const float scale = Math::LargestMagnitude(in, count) / 448;
    for (int i = 0; i < count; i += Isa::kLanes) {
      const auto bits = U(Isa::Load(in + i) * Inverse(scale));
      const auto magnitude = F(bits & 0x7fffffff);
      const U code =
          magnitude < 0x1p-6F ? U(magnitude * 512.0F + Math::kRounder) : RoundBits(magnitude, 20) - (120 << 3);
      Isa::Store(__builtin_convertvector((code & 0x7f) | (bits >> 24 & 0x80), typename Isa::Bytes), out + i);
    }
    Isa::Store(scale, out + count);
  }

  CARAVAN_INLINE static void SumCodes(int zero, Int8Chunk& chunk) {
    int32_t fours[Int8Chunk::kValues / 4];
    for (int64_t word = 0; word < Int8Chunk::kValues / 4; word += Isa::kLanes) {
      const U pairs = Isa::DotBytes(U{} + formats::kEachByte, Isa::template Load<U>(chunk.codes + 4 * word));
      Isa::Store(Isa::DotPairs(U{}, pairs, U{} + 0x00010001), fours + word);
    }
    for (int64_t i = 0; i < Int8Chunk::kValues / 16; ++i) {
      chunk.sums[i] = static_cast<int16_t>(fours[4 * i] + fours[4 * i + 1] + fours[4 * i + 2] + fours[4 * i + 3]);
    }
    for (int i = 0; zero != 0 && i < Int8Chunk::kValues / 16; i += 2) {
      Isa::Store(-zero * (chunk.sums[i] + chunk.sums[i + 1]), &chunk.sums[i]);
    }
  }

  static void Quantize(int block_values, const float* __restrict in, int count, Int8Chunk& chunk) {
    for (int first = 0, block = 0; first < count; first += block_values, ++block) {
      chunk.scales[block] = Math::LargestMagnitude(in + first, block_values) / 127;
      const float inverse = Inverse(chunk.scales[block]);
      for (int start = first; start < first + block_values; start += 32) {
        for (int i = 0; i < 32; ++i) {
          chunk.codes[start + i] =
              static_cast<int8_t>(std::bit_cast<int32_t>(in[start + i] * inverse + Math::kRounder));
        }
      }
    }
    std::memset(chunk.codes + count, 0, Int8Chunk::kValues - count);
  }

  CARAVAN_INLINE static void Interleave(Int8Chunk& chunk) {
    using Eight = VectorOf<int8_t, 8>::Type;
    for (int start = 0; start < Int8Chunk::kValues; start += 8) {
      const auto eight = Isa::template Load<Eight>(&chunk.codes[start]);
      Isa::Store(__builtin_shufflevector(eight, eight, 0, 2, 4, 6, 1, 3, 5, 7), &chunk.codes[start]);
    }
  }
};

}  // namespace caravan::kernels::cpu
