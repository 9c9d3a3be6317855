#include "kernels/format.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "base/status.h"
#include "kernels/formats/all.h"
#include "kernels/formats/scalar.h"

namespace caravan::kernels {
namespace {

constexpr auto kFormats = [] {
  auto all = formats::All::Map([]<class F>() {
    return Format{0, F::kLayout.name, F::kLayout.ggml_id, F::kLayout.values, F::kLayout.bytes};
  });
  for (int index = 0; Format & format : all) format.index = index++;
  return all;
}();

template <class F>
void DecodeRowOf(const Matrix& matrix, int row, float* out) {
  for (int block = 0; block < matrix.cols / F::kLayout.values; ++block) {
    const formats::ScalarBlock<F> reader(matrix, row, block);
    for (int i = 0; i < F::kLayout.values; ++i) *out++ = formats::ValueAt<F>(reader, i);
  }
}

const Format* Find(auto matches) {
  const auto found = std::find_if(kFormats.begin(), kFormats.end(), matches);
  return found == kFormats.end() ? nullptr : &*found;
}

}  // namespace

std::span<const Format> AllFormats() { return kFormats; }

const Format* FindFormat(std::string_view name) {
  return Find([&](const Format& format) {
    return absl::EqualsIgnoreCase({format.name.data(), format.name.size()}, {name.data(), name.size()});
  });
}

const Format* FindGgmlFormat(int ggml_id) {
  return Find([&](const Format& format) { return ggml_id >= 0 && format.ggml_id == ggml_id; });
}

void DecodeRow(const Matrix& matrix, int row, std::span<float> out) {
  static constexpr auto kDecoders = formats::All::Map([]<class F>() { return &DecodeRowOf<F>; });
  CARAVAN_CHECK(row >= 0 && row < matrix.rows && std::ssize(out) == matrix.cols);
  kDecoders.at(matrix.format->index)(matrix, row, out.data());
}

std::vector<float> DecodeMatrix(const Matrix& matrix) {
  const size_t cols = matrix.cols;
  std::vector<float> values(matrix.rows * cols);
  for (int row = 0; row < matrix.rows; ++row) DecodeRow(matrix, row, std::span(values).subspan(row * cols, cols));
  return values;
}

}  // namespace caravan::kernels
