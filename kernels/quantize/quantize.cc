#include "kernels/quantize/quantize.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/formats/scalar.h"
#include "kernels/quantize/lanes.h"
#include "kernels/quantize/targets.h"

namespace caravan::kernels {
namespace {

struct Vectors {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
};
using L = quantize::Lanes<Vectors>;

bool FitsHalf(float value) { return std::abs(value) <= L::kLargestHalf; }

uint16_t ToHalf(float value) { return L::HalfBits(L::NearestHalf(L::FromBits(L::Ints{std::bit_cast<int>(value)})))[0]; }

uint16_t ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class Stored>
bool WriteEach(std::span<const float> values, float largest, std::byte* out, Stored (*convert)(float)) {
  bool in_range = true;
  for (const float value : values) {
    in_range &= std::abs(value) <= largest;
    const Stored stored = convert(value);
    std::memcpy(out, &stored, sizeof stored);
    out += sizeof stored;
  }
  return in_range;
}

quantize::Quantizers FastestQuantizers() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return quantize::Avx2Quantizers();
#endif
  return quantize::PortableQuantizers();
}

template <class F>
bool Is(const Format& format) {
  return format.name == F::kLayout.name;
}

}  // namespace

std::span<const Format* const> QuantizedFormats() {
  static const auto kFormats = quantize::Quantized::Map([]<class F>() { return FindFormat(F::kLayout.name); });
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

bool QuantizeRows(const Format& format, std::span<const float> values, int cols, std::byte* out,
                  std::span<const float> importance) {
  CARAVAN_CHECK(cols > 0 && cols % format.block_values == 0 && values.size() % cols == 0);
  CARAVAN_CHECK(importance.empty() || std::ssize(importance) == cols);
  constexpr float kLargestBf16 = 0x1.fep127F;
  if (Is<formats::F32>(format)) return WriteEach<float>(values, kLargestBf16, out, [](float value) { return value; });
  if (Is<formats::F16>(format)) return WriteEach(values, L::kLargestHalf, out, ToHalf);
  if (Is<formats::Bf16>(format)) return WriteEach(values, kLargestBf16, out, ToBf16);

  static const quantize::Quantizers kQuantizers = FastestQuantizers();
  const auto formats = QuantizedFormats();
  return kQuantizers.at(std::ranges::find(formats, &format) - formats.begin())(
      values.data(), static_cast<int>(values.size() / cols), cols, importance.empty() ? nullptr : importance.data(),
      out);
}

bool QuantizeMxfp8(std::span<const float> values, int cols, std::byte* out, std::byte* scales) {
  constexpr int kValues = formats::Mxfp8::kLayout.values;
  constexpr float kLargestE4m3 = 448;
  for (size_t first = 0; first < values.size(); first += kValues) {
    float peak = 0;
    for (const float value : values.subspan(first, kValues)) {
      if (!FitsHalf(value)) return false;
      peak = std::max(peak, std::abs(value));
    }
    // The least power of two that brings the peak within range.
    const uint32_t exponent = (std::bit_cast<uint32_t>(peak / kLargestE4m3) + 0x7fffff) >> 23;
    const auto row = static_cast<int>(first / cols), block = static_cast<int>(first % cols / kValues);
    scales[formats::Mxfp8Tiled::ScaleIndex(row, block, cols)] = static_cast<std::byte>(exponent);
    const auto gain = std::bit_cast<float>((254 - exponent) << 23);
    for (size_t i = first; i < first + kValues; i += L::kCount) {
      const auto scaled = formats::Load<L::Floats>(&values[i]) * gain;
      const L::Floats size = L::Narrowed(L::Min(L::Abs(scaled), L::All(kLargestE4m3)), 3, 0x1p-6F);
      const L::Ints codes = L::Bits(size * 0x1p-120F) >> 20 | (L::Bits(scaled) >> 24 & 0x80);
      for (int lane = 0; lane < L::kCount; ++lane) out[i + lane] = static_cast<std::byte>(codes[lane]);
    }
  }
  return true;
}

const Format* GgufEquivalentOf(const Format& format) {
  if (Is<formats::Int4Packed>(format)) return FindFormat(formats::Q4_0::kLayout.name);
  if (Is<formats::Mxfp4Packed>(format)) return FindFormat(formats::Mxfp4::kLayout.name);
  return format.ggml_id >= 0 ? &format : nullptr;
}

bool RepackRow(const Matrix& matrix, int row, std::byte* out) {
  const std::byte* in = matrix.values + row * matrix.RowBytes();
  if (matrix.format->ggml_id >= 0) return std::copy_n(in, matrix.RowBytes(), out), true;

  const bool int4 = Is<formats::Int4Packed>(*matrix.format);
  for (int block = 0; block < matrix.cols / 32; ++block, in += 16) {
    if (int4) {
      const auto scale = std::bit_cast<float>(formats::LoadScaleEntry<formats::Int4Packed>(matrix, row, block) << 16);
      if (!WriteEach({&scale, 1}, L::kLargestHalf, out, ToHalf)) return false;
      out += sizeof(uint16_t);
    } else {
      *out++ = static_cast<std::byte>(formats::LoadScaleEntry<formats::Mxfp4Packed>(matrix, row, block));
    }
    // The packed formats put adjacent values in one byte, whereas GGUF puts values i and i + 16 in one byte.
    for (int i = 0; i < 8; ++i) {
      *out++ = (in[i] & std::byte{0x0f}) | in[i + 8] << 4;
      *out++ = in[i] >> 4 | (in[i + 8] & std::byte{0xf0});
    }
  }
  return true;
}

}  // namespace caravan::kernels
