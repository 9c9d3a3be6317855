// Packs a Choice into its format's bytes. Each Pack undoes the format's readers in formats/.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/formats/all.h"

namespace caravan::kernels::quantize {

// One block of each lane's row, a byte to a lane.
template <class Ints, int kBytes>
struct BlockBytes {
  Ints& operator[](int offset) { return bytes[offset]; }

  void Half(int offset, Ints half) { bytes[offset] = half, bytes[offset + 1] = half >> 8; }

  // Takes `kWidth` bits at `bit` of each value. Each `kRun` values fill one field of as many bytes, and the next go
  // into the field above, until those bytes are full.
  template <int kRun, int kWidth, size_t kCount>
  void Fields(int offset, const std::array<Ints, kCount>& values, int bit = 0) {
    constexpr int kPerByte = 8 / kWidth;
    for (int run = 0; run < int{kCount} / kRun; ++run) {
      Ints* out = bytes + offset + run / kPerByte * kRun;
      for (int i = 0; i < kRun; ++i) {
        out[i] |= (values[run * kRun + i] >> bit & ((1 << kWidth) - 1)) << (run % kPerByte * kWidth);
      }
    }
  }

  Ints bytes[kBytes] = {};
};

void Pack(formats::Q8_0, const auto& c, auto& b) {
  b.Half(0, c.scale);
  for (int i = 0; i < 32; ++i) b[2 + i] = c.codes[i] ^ 0x80;
}

void Pack(formats::Q4_0, const auto& c, auto& b) {
  b.Half(0, c.scale);
  b.template Fields<16, 4>(2, c.codes);
}

void Pack(formats::Iq4Nl, const auto& c, auto& b) { Pack(formats::Q4_0{}, c, b); }

void Pack(formats::Q4_1, const auto& c, auto& b) {
  b.Half(0, c.scale);
  b.Half(2, c.min_scale ^ 0x8000);
  b.template Fields<16, 4>(4, c.codes);
}

void PackFiveBitCodes(int offset, const auto& c, auto& b) {
  b.template Fields<1, 1>(offset, c.codes, 4);
  b.template Fields<16, 4>(offset + 4, c.codes);
}

void Pack(formats::Q5_0, const auto& c, auto& b) {
  b.Half(0, c.scale);
  PackFiveBitCodes(2, c, b);
}

void Pack(formats::Q5_1, const auto& c, auto& b) {
  b.Half(0, c.scale);
  b.Half(2, c.min_scale ^ 0x8000);
  PackFiveBitCodes(4, c, b);
}

// MXFP4's levels are twice the E2M1 values, so the stored exponent is one higher.
void Pack(formats::Mxfp4, const auto& c, auto& b) {
  b[0] = c.scale + 1;
  b.template Fields<16, 4>(1, c.codes);
}

void Pack(formats::Q6K, const auto& c, auto& b) {
  b.template Fields<64, 4>(0, c.codes);
  b.template Fields<32, 2>(128, c.codes, 4);
  b.template Fields<16, 8>(192, c.group_scales);
  b.Half(208, c.scale);
}

// The first 16 bytes of Q4_K and Q5_K.
void PackSixBitScales(const auto& c, auto& b) {
  b.Half(0, c.scale);
  b.Half(2, c.min_scale);
  for (int g = 0; g < 4; ++g) {
    b[4 + g] = c.group_scales[g] | c.group_scales[g + 4] >> 4 << 6;
    b[8 + g] = c.group_mins[g] | c.group_mins[g + 4] >> 4 << 6;
    b[12 + g] = (c.group_scales[g + 4] & 15) | (c.group_mins[g + 4] & 15) << 4;
  }
}

void Pack(formats::Q5K, const auto& c, auto& b) {
  PackSixBitScales(c, b);
  b.template Fields<32, 1>(16, c.codes, 4);
  b.template Fields<32, 4>(48, c.codes);
}

void Pack(formats::Q4K, const auto& c, auto& b) {
  PackSixBitScales(c, b);
  b.template Fields<32, 4>(16, c.codes);
}

// Signed scales of six bits are stored as unsigned ones.
auto Raised(auto scales) {
  for (auto& scale : scales) scale += 32;
  return scales;
}

void Pack(formats::Iq4Xs, const auto& c, auto& b) {
  b.Half(0, c.scale);
  b.template Fields<1, 2>(2, Raised(c.group_scales), 4);
  b.template Fields<1, 4>(4, Raised(c.group_scales));
  for (int i = 0; i < 128; ++i) b[8 + i] = c.codes[i / 16 * 32 + i % 16] | c.codes[i / 16 * 32 + i % 16 + 16] << 4;
}

void Pack(formats::Q3K, const auto& c, auto& b) {
  b.template Fields<32, 1>(0, c.codes, 2);
  b.template Fields<32, 2>(32, c.codes);
  b.template Fields<8, 4>(96, Raised(c.group_scales));
  b.template Fields<4, 2>(104, Raised(c.group_scales), 4);
  b.Half(108, c.scale);
}

void Pack(formats::Q2K, const auto& c, auto& b) {
  for (int g = 0; g < 16; ++g) b[g] = c.group_scales[g] | c.group_mins[g] << 4;
  b.template Fields<32, 2>(16, c.codes);
  b.Half(80, c.scale);
  b.Half(82, c.min_scale);
}

}  // namespace caravan::kernels::quantize
