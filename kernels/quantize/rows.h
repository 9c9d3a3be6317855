// Quantizes rows, as many at a time as there are lanes.
#pragma once

#include <type_traits>

#include "kernels/quantize/levels.h"
#include "kernels/quantize/pack.h"
#include "kernels/quantize/search.h"
#include "kernels/quantize/targets.h"

namespace caravan::kernels::quantize {

// Finer levels need more trials, since a small change of scale moves every value to another one.
template <class F>
constexpr Trials TrialsOf() {
  using namespace formats;
  if (std::is_same_v<F, Q2K>) return {3, -0.1F, 0.5F};
  if (std::is_same_v<F, Q3K>) return {6, -0.9F, 0.6F};
  if (std::is_same_v<F, Q4K> || std::is_same_v<F, Q5K>) return {4, -0.4F, 0.5F};
  if (std::is_same_v<F, Q6K>) return {16, -5.0F, 0.4F};
  if (std::is_same_v<F, Q4_0>) return {16, -1.8F, 1.2F};
  if (std::is_same_v<F, Q5_0>) return {32, -3.6F, 1.0F};
  if (std::is_same_v<F, Q8_0>) return {32, -13.0F, 0.3F};
  if (std::is_same_v<F, Q4_1> || std::is_same_v<F, Q5_1>) return {9, -1.3F, 0.7F};
  return {5, -12, 16};
}

template <class Vectors, class F>
auto LevelsOf() {
  if constexpr (std::is_same_v<F, formats::Mxfp4>) {
    return TableLevels<Vectors, F::kCoding, formats::kE2m1Codes>{};
  } else if constexpr (std::is_same_v<F, formats::Iq4Nl> || std::is_same_v<F, formats::Iq4Xs>) {
    return TableLevels<Vectors, F::kCoding, formats::kIq4Codes>{};
  } else {
    return EvenLevels<Vectors, F::kCoding>{};
  }
}

// Scales a block's importances so that the greatest is 1. A small floor keeps every weight positive.
template <class Vectors, int kValues>
void NormalizeImportance(const float* importance, float (&weights)[kValues]) {
  float greatest = 1e-30F;
  for (int i = 0; i < kValues; ++i) greatest = importance[i] > greatest ? importance[i] : greatest;
  for (int i = 0; i < kValues; ++i) weights[i] = importance[i] * (1 / greatest) + 1e-6F;
}

template <class Vectors, class F>
bool QuantizeLanes(const float* values, int rows, int cols, const float* importance, std::byte* out) {
  using L = Lanes<Vectors>;
  using Searcher = Search<Vectors, F::kCoding, decltype(LevelsOf<Vectors, F>())>;
  constexpr int kValues = F::kLayout.values, kBytes = F::kLayout.bytes;
  const int64_t row_bytes = int64_t{cols} / kValues * kBytes;
  typename L::Floats x[kValues] = {};
  float weights[kValues];
  for (float& weight : weights) weight = 1;

  for (int64_t first = 0; first < rows; first += L::kCount) {
    const int64_t lanes = rows - first < L::kCount ? rows - first : L::kCount;
    for (int col = 0; col < cols; col += kValues) {
      for (int lane = 0; lane < lanes; ++lane) {
        const float* in = values + (first + lane) * cols + col;
        for (int i = 0; i < kValues; ++i) reinterpret_cast<float*>(x)[i * L::kCount + lane] = in[i];
      }
      auto in_range = typename L::Ints{} - 1;
      for (const auto& value : x) in_range &= L::Abs(value) <= L::kLargestHalf;

      if (importance != nullptr) NormalizeImportance<Vectors>(importance + col, weights);
      Choice<Vectors, F::kCoding> choice;
      if constexpr (std::is_same_v<F, formats::Mxfp4>) {
        Searcher::RunWithPowers(x, weights, choice);
      } else {
        Searcher::Run(x, weights, TrialsOf<F>(), choice);
      }
      BlockBytes<typename L::Ints, kBytes> block;
      Pack(F{}, choice, block);

      for (int lane = 0; lane < lanes; ++lane) {
        if (in_range[lane] == 0) return false;
        std::byte* bytes = out + (first + lane) * row_bytes + int64_t{col} / kValues * kBytes;
        for (int i = 0; i < kBytes; ++i) bytes[i] = static_cast<std::byte>(block[i][lane]);
      }
    }
  }
  return true;
}

// `Vectors` has internal linkage, so the linker cannot hand one instruction set's code to another.
template <class Vectors>
constexpr Quantizers MakeQuantizers() {
  return Quantized::Map([]<class F>() { return &QuantizeLanes<Vectors, F>; });
}

}  // namespace caravan::kernels::quantize
