// Reading and writing the vectors of a paged cache.
#pragma once

#include "kernels/cuda/gpu/attention.h"
#include "kernels/cuda/gpu/fp8.cuh"

namespace caravan::kernels::cuda {

// One head's keys, or its values, in one page.
struct CacheVectors {
  std::byte* data;
  float* scales;
  KvType type;
  int dim;

  CARAVAN_DEVICE CacheVectors(const CacheView& cache, int page, int head, bool values) : type(cache.type) {
    std::byte* const start = cache.data + (int64_t{page} * cache.heads + head) * cache.head_bytes;
    const int value_bytes = type == KvType::kF32 ? 4 : type == KvType::kFp8 ? 1 : 2;
    values = values && cache.stored_value_dim > 0;
    data = start + (values ? kPageTokens * cache.key_dim * value_bytes : 0);
    scales = reinterpret_cast<float*>(start + kPageTokens * (cache.key_dim + cache.stored_value_dim)) +
             (values ? kPageTokens : 0);
    dim = values ? cache.stored_value_dim : cache.key_dim;
  }

  template <class T>
  CARAVAN_DEVICE T* As() const {
    return reinterpret_cast<T*>(data);
  }

  CARAVAN_DEVICE float At(int token, int i) const {
    const int index = token * dim + i;
    if (type == KvType::kF32) return As<float>()[index];
    if (type == KvType::kF16) return HalfValue(As<uint16_t>()[index]);
    if (type == KvType::kBf16) return __uint_as_float(uint32_t{As<uint16_t>()[index]} << 16);
    return FromFp8(As<uint8_t>()[index]) * scales[token];
  }

  // Eight values of an FP8 vector, as halves.
  CARAVAN_DEVICE uint4 Halves(int token, int chunk) const {
    const int index = token * (dim / 8) + chunk;
    const uint2 bytes = As<uint2>()[index];
    const uint32_t line = PackHalves(256 * scales[token], 0);
    const auto pair = [&](uint32_t word, int which) {
      return ScaleAndOffset(WidenFp8(__byte_perm(word, 0, which)), line);
    };
    return {pair(bytes.x, 0x1404), pair(bytes.x, 0x3424), pair(bytes.y, 0x1404), pair(bytes.y, 0x3424)};
  }
};

}  // namespace caravan::kernels::cuda
