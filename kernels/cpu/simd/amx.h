// Intel AMX. Its second operand holds a word from each of 16 rows side by side, which is already the layout of a panel.
//
// The instructions are written out, because GCC 12's intrinsics do not tell the compiler what memory they touch.
#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.h"

namespace caravan::kernels::cpu {

// Configures the tile registers for its lifetime: tiles 0 to 3 are sums, 4 and 5 inputs, and 6 and 7 weights.
class AmxTiles {
 public:
  // `words` is the depth of one multiplication: 8 or 16.
  explicit AmxTiles(int words) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } config;
    for (int tile = 0; tile < 8; ++tile) {
      config.row_bytes[tile] = tile == 4 || tile == 5 ? 4 * words : 64;
      config.rows[tile] = tile >= 6 ? words : kUnitTokens;
    }
    asm volatile("ldtilecfg %0" : : "m"(config));
  }
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles() { asm volatile("tilerelease"); }

  template <int kTile>
  static void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
  }
  template <int kTile>
  static void Load(const void* address, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(address), "r"(stride), "n"(kTile) : "memory");
  }
  template <int kTile>
  static void Store(void* address, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(address), "r"(stride), "n"(kTile) : "memory");
  }

  template <int kSums, int kInputs, int kWeights, bool kSignedWeights>
  static void AddInt8() {
    if constexpr (kSignedWeights) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kInputs), "n"(kWeights));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kInputs), "n"(kWeights));
    }
  }
  template <int kSums, int kInputs, int kWeights>
  static void AddBf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kInputs), "n"(kWeights));
  }
};

}  // namespace caravan::kernels::cpu
