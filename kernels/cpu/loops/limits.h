// The loops that measure a core's memory bandwidth and peak int8 compute.
#pragma once

#include "kernels/cpu/simd/lanes.h"

namespace caravan::kernels::cpu {

template <class Isa>
struct Limits {
  using U = typename Isa::U;

  // Reads several streams at once, which keeps more cache lines in flight than one stream does.
  static uint32_t ReadMemory(const std::byte* data, int64_t bytes) {
    constexpr int kStreams = 8;
    const int64_t length = (bytes / kStreams / 4096 - 1) * 4096 + 4096 / kStreams;  // staggered across the cache's sets
    U sum{};
    for (int64_t offset = 0; offset < length; offset += 64) {
      Repeat<kStreams>([&](int stream) CARAVAN_INLINE_LAMBDA {
        const std::byte* line = data + stream * length + offset;
        for (size_t i = 0; i < 64; i += sizeof(U)) sum ^= Isa::template Load<U>(line + i);
      });
    }
    Isa::DoNotOptimize(sum);
    return sum[0];
  }

  // Uses codes that are narrow enough for the instruction set's fastest path.
  static uint32_t MultiplyInt8(int64_t multiply_adds) {
    using Dot = typename Isa::template Dot<formats::Coding{.values = 32, .code_max = 3}>;
    constexpr int kChains = 8;
    U input{};
    U codes[Dot::kRun];
    Repeat<Dot::kRun>(
        [&](int w) CARAVAN_INLINE_LAMBDA { codes[w] = U(Isa::Iota() + w) * static_cast<uint32_t>(multiply_adds); });
    U sums[kChains] = {};
    for (int64_t done = 0; done < multiply_adds; done += int64_t{kChains} * Dot::kRun * sizeof(U)) {
      Repeat<kChains>([&](int chain) CARAVAN_INLINE_LAMBDA {
        Isa::DoNotOptimize(input);
        U inputs[Dot::kRun];
        Repeat<Dot::kRun>([&](int w) CARAVAN_INLINE_LAMBDA { inputs[w] = input; });
        sums[chain] = Dot::template Add<false>(sums[chain], codes, inputs, U{});
      });
    }
    Repeat<kChains>([&](int chain) CARAVAN_INLINE_LAMBDA { codes[0] ^= sums[chain]; });
    return codes[0][0];
  }
};

}  // namespace caravan::kernels::cpu
