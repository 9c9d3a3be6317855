#include "kernels/format.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/tensor_file.h"

namespace caravan::test {
namespace {

using namespace kernels;

TEST(FormatTest, IsFoundByNameInAnyCaseAndById) {
  EXPECT_EQ(FindFormat("q4_k"), FindGgmlFormat(12));
  EXPECT_EQ(FindFormat("Q4_K")->RowBytes(7168), 4032);
  EXPECT_EQ(FindFormat("Q4"), nullptr);
  EXPECT_EQ(FindGgmlFormat(-1), nullptr);
}

TEST(FormatTest, EveryGgufFormatDecodesExactly) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TensorFile blocks(ReferencePath("fixtures/ggml-blocks.safetensors"));
  for (const Format& format : AllFormats()) {
    if (format.ggml_id < 0) continue;
    const auto raw = blocks.Values<std::byte>(std::string(format.name) + ".raw");
    EXPECT_THAT(DecodeMatrix({&format, 4, 256, raw.data()}),
                testing::ElementsAreArray(blocks.Values<float>(std::string(format.name) + ".values")))
        << format.name;
  }
}

TEST(FormatTest, RealKimiK3ExpertRowsDecodeExactly) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TensorFile rows(ReferencePath("models/kimi-k3/real-expert-rows.safetensors"));
  const auto packed = rows.Values<std::byte>("weight_packed");
  const auto scales = rows.Values<std::byte>("weight_scale");
  EXPECT_TRUE(DecodeMatrix({FindFormat("MXFP4_PACKED"), 64, 3584, packed.data(), scales.data()}) ==
              rows.Values<float>("expected"));
}

TEST(FormatTest, EveryFiniteE4m3CodeDecodesExactly) {
  const std::byte scale{120};
  for (int code = 0; code < 127; ++code) {
    const float magnitude = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
    std::vector<std::byte> values(32, static_cast<std::byte>(code));
    values[31] |= std::byte{0x80};
    std::vector<float> expected(32, magnitude / 128);
    expected[31] *= -1;
    EXPECT_EQ(DecodeMatrix({FindFormat("MXFP8"), 1, 32, values.data(), &scale}), expected);
  }
}

TEST(FormatTest, BlockScaledFp8UsesTheScaleOfItsSquare) {
  const std::vector<std::byte> values(size_t{2} * 160, std::byte{0xb9});  // -1.125
  const std::vector<float> scales{1, 2, 4, 8};
  const std::vector<float> decoded = DecodeMatrix(
      {FindFormat("FP8_BLOCK"), 2, 160, values.data(), reinterpret_cast<const std::byte*>(scales.data()), 127});
  EXPECT_THAT((std::vector{decoded[127], decoded[128], decoded[160], decoded[319]}),
              testing::ElementsAre(-1.125, -2.25, -4.5, -9));
}

}  // namespace
}  // namespace caravan::test
