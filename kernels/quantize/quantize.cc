#include "kernels/quantize/quantize.h"

#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "kernels/formats/all.h"
#include "kernels/quantize/search.h"

namespace caravan {
namespace {

using namespace formats;  // NOLINT(google-build-using-namespace)

// Writes the fields of one block, whose bytes start as zeros. Each Pack undoes its format's readers in formats/.
class BlockWriter {
 public:
  explicit BlockWriter(uint8_t* bytes) : bytes_(bytes) {}

  void Half(int offset, uint16_t half) const { std::memcpy(bytes_ + offset, &half, sizeof(half)); }

  // Takes `width` bits at `bit` of each value. Each `run` values fill one field of `run` bytes, and the next go into
  // the field above, until those bytes are full.
  template <int kRun, int kWidth, class Value, size_t kCount>
  void Fields(int offset, const std::array<Value, kCount>& values, int bit = 0) const {
    constexpr int kPerByte = 8 / kWidth;
    for (int run = 0; run < int{kCount} / kRun; ++run) {
      uint8_t* __restrict out = bytes_ + offset + run / kPerByte * kRun;
      const Value* __restrict in = &values[run * kRun];
      for (int i = 0; i < kRun; ++i) out[i] |= (in[i] >> bit & ((1 << kWidth) - 1)) << (run % kPerByte * kWidth);
    }
  }

  uint8_t& operator[](int offset) const { return bytes_[offset]; }

 private:
  uint8_t* bytes_;
};

template <class F>
using ChoiceOf = quantize::Choice<F::kCoding>;

void Pack(const ChoiceOf<Q8_0>& c, BlockWriter b) {
  b.Half(0, c.scale);
  std::array<uint8_t, 32> signed_codes;
  for (int i = 0; i < 32; ++i) signed_codes[i] = c.codes[i] ^ 0x80;
  b.Fields<32, 8>(2, signed_codes);
}

void Pack(const ChoiceOf<Q6K>& c, BlockWriter b) {
  b.Fields<64, 4>(0, c.codes);
  b.Fields<32, 2>(128, c.codes, 4);
  b.Fields<16, 8>(192, c.group_scales);
  b.Half(208, c.scale);
}

// The first 16 bytes of Q4_K and Q5_K.
void PackSixBitScales(const auto& c, BlockWriter b) {
  b.Half(0, c.scale);
  b.Half(2, c.min_scale);
  for (int g = 0; g < 4; ++g) {
    b[4 + g] = c.group_scales[g] | c.group_scales[g + 4] >> 4 << 6;
    b[8 + g] = c.group_mins[g] | c.group_mins[g + 4] >> 4 << 6;
    b[12 + g] = (c.group_scales[g + 4] & 15) | (c.group_mins[g + 4] & 15) << 4;
  }
}

void Pack(const ChoiceOf<Q5K>& c, BlockWriter b) {
  PackSixBitScales(c, b);
  b.Fields<32, 1>(16, c.codes, 4);
  b.Fields<32, 4>(48, c.codes);
}

void Pack(const ChoiceOf<Q4K>& c, BlockWriter b) {
  PackSixBitScales(c, b);
  b.Fields<32, 4>(16, c.codes);
}

void Pack(const ChoiceOf<Q3K>& c, BlockWriter b) {
  b.Fields<32, 1>(0, c.codes, 2);
  b.Fields<32, 2>(32, c.codes);
  auto raised = c.group_scales;
  for (int& scale : raised) scale += 32;
  b.Fields<8, 4>(96, raised);
  b.Fields<4, 2>(104, raised, 4);
  b.Half(108, c.scale);
}

void Pack(const ChoiceOf<Q2K>& c, BlockWriter b) {
  for (int g = 0; g < 16; ++g) b[g] = c.group_scales[g] | c.group_mins[g] << 4;
  b.Fields<32, 2>(16, c.codes);
  b.Half(80, c.scale);
  b.Half(82, c.min_scale);
}

template <class F>
bool QuantizeBlocks(std::span<const float> values, std::byte* out) {
  constexpr float kLargestHalf = 65504;
  for (size_t first = 0; first < values.size(); first += F::kLayout.values, out += F::kLayout.bytes) {
    const float* x = &values[first];
    int beyond = 0;
    for (int i = 0; i < F::kLayout.values; ++i) beyond |= std::abs(x[i]) <= kLargestHalf ? 0 : 1;
    if (beyond != 0) return false;
    uint8_t block[F::kLayout.bytes] = {};
    Pack(quantize::Search<F::kCoding>::Run(x), BlockWriter(block));
    std::memcpy(out, block, sizeof(block));
  }
  return true;
}

using Quantized = List<Q8_0, Q6K, Q5K, Q4K, Q3K, Q2K>;

}  // namespace

std::span<const Format* const> QuantizedFormats() {
  static const auto kFormats = Quantized::Map([]<class F>() { return FindFormat(F::kLayout.name); });
  return kFormats;
}

StatusOr<const Format*> FindQuantizedFormat(std::string_view name) {
  const Format* found = FindFormat(name);
  std::vector<std::string_view> names;
  for (const Format* format : QuantizedFormats()) {
    if (format == found) return found;
    names.push_back(format->name);
  }
  return Invalid("'{}' is not one of {}", name, fmt::join(names, ", "));
}

bool QuantizeRow(const Format& format, std::span<const float> values, std::byte* out) {
  static constexpr auto kQuantizers = Quantized::Map([]<class F>() { return &QuantizeBlocks<F>; });
  const auto formats = QuantizedFormats();
  CARAVAN_CHECK(values.size() % format.block_values == 0);
  return kQuantizers.at(std::ranges::find(formats, &format) - formats.begin())(values, out);
}

}  // namespace caravan
