// The loops that measure what a core can do at best.
#pragma once

#include "kernels/cpu/simd/lanes.h"

namespace caravan::cpu {

template <class Isa>
struct Limits {
  using U = typename Isa::U;

  // Several streams and early fetches keep more lines on their way than one plain stream does.
  static uint32_t ReadMemory(const std::byte* data, int64_t bytes) {
    constexpr int kStreams = 4;
    constexpr int kAhead = 2048;
    const int64_t length = bytes / kStreams / 64 * 64;
    U sum{};
    for (int64_t offset = 0; offset < length; offset += 64) {
      Repeat<kStreams>([&](int stream) CARAVAN_INLINE_LAMBDA {
        const std::byte* line = data + stream * length + offset;
        __builtin_prefetch(line + kAhead, 0, 2);
        for (size_t i = 0; i < 64; i += sizeof(U)) sum ^= Isa::template Load<U>(line + i);
      });
    }
    return sum[0];
  }

  // With the widest codes whose products need no sign trick.
  static uint32_t MultiplyInt8(int64_t multiply_adds) {
    using Dot = typename Isa::template Dot<formats::Coding{.values = 32, .code_max = 127}>;
    constexpr int kChains = 12;
    U sums[kChains];
    Repeat<kChains>([&](int chain) CARAVAN_INLINE_LAMBDA {
      sums[chain] = U(Isa::Iota() + chain) * static_cast<uint32_t>(multiply_adds);
    });
    for (int64_t done = 0; done < multiply_adds; done += int64_t{kChains} * Dot::kRun * sizeof(U)) {
      Repeat<kChains>([&](int chain) CARAVAN_INLINE_LAMBDA {
        U words[Dot::kRun];
        Repeat<Dot::kRun>([&](int w) CARAVAN_INLINE_LAMBDA { words[w] = sums[(chain + 1 + w) % kChains]; });
        sums[chain] = Dot::template Add<false>(sums[chain], words, words, U{});
      });
    }
    return sums[0][0];
  }
};

}  // namespace caravan::cpu
