#include "kernels/quantize/quantize.h"

#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "kernels/quantize/targets.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace kernels;

std::vector<float> Draw(auto distribution, int count = 1 << 15) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

class Quantizer : public testing::TestWithParam<const Format*> {
 protected:
  static std::vector<float> RoundTrip(const std::vector<float>& values) {
    const int cols = static_cast<int>(values.size());
    std::vector<std::byte> bytes(GetParam()->RowBytes(cols), std::byte{0xff});
    EXPECT_TRUE(QuantizeRow(*GetParam(), values, bytes.data()));
    std::vector<float> decoded(cols);
    DecodeRow({GetParam(), 1, cols, bytes.data()}, 0, decoded);
    return decoded;
  }

  static double RelativeError(const std::vector<float>& values) {
    double error = 0, norm = 0;
    for (size_t i = 0; const double decoded : RoundTrip(values)) {
      const double value = values[i++];
      error += (decoded - value) * (decoded - value);
      norm += value * value;
    }
    return std::sqrt(error / norm);
  }

  // What ggml's reference quantizers lose of normal values.
  static double Limit() {
    const std::map<std::string_view, double> errors{
        {"Q8_0", 0.00537}, {"Q6_K", 0.0178},   {"Q5_1", 0.0380}, {"Q5_K", 0.0361},   {"Q5_0", 0.0428},
        {"Q4_1", 0.0781},  {"Q4_K", 0.0714},   {"Q4_0", 0.0859}, {"IQ4_NL", 0.0761}, {"Q3_K", 0.151},
        {"Q2_K", 0.297},   {"IQ4_XS", 0.0766}, {"MXFP4", 0.115}};
    return errors.at(GetParam()->name);
  }
};

TEST_P(Quantizer, KeepsNormalValuesOfAnyUsualSize) {
  for (const float size : {0.005F, 0.02F, 1.0F, 5000.0F}) {
    EXPECT_LT(RelativeError(Draw(std::normal_distribution<float>(0, size))), Limit()) << size;
  }
}

// The scale of a block of 256 is then about the least F16, or below it.
TEST_P(Quantizer, KeepsVerySmallValues) {
  for (const float size : {1e-4F, 5e-5F, 3e-5F}) {
    EXPECT_LT(RelativeError(Draw(std::normal_distribution<float>(0, size))), 1.6 * Limit()) << size;
  }
}

TEST_P(Quantizer, KeepsValuesOfOneSignOrWithOutliers) {
  EXPECT_LT(RelativeError(Draw(std::uniform_real_distribution<float>(1, 2))), Limit());
  EXPECT_LT(RelativeError(Draw(std::uniform_real_distribution<float>(-2, -1))), Limit());
  EXPECT_LT(RelativeError(Draw(std::student_t_distribution<float>(3))), 1.6 * Limit());
}

TEST_P(Quantizer, KeepsConstantAndSparseRows) {
  for (const float value : {-65504.0F, -1.0F, 0.25F, 65504.0F}) {
    std::vector<float> sparse(512);
    sparse[301] = value;
    // IQ4 has no level at 0, and the nearest is 1/127 of the largest.
    EXPECT_LT(RelativeError(sparse), GetParam()->name.starts_with("IQ4") ? std::sqrt(31) / 127 : 0.01) << value;
    EXPECT_LT(RelativeError(std::vector(256, value)), 0.01) << value;
  }
  for (const float tiny : {0.0F, 1e-42F, -1e-30F}) {
    EXPECT_THAT(RoundTrip(std::vector(256, tiny)), testing::Each(0.0F));
  }
}

TEST_P(Quantizer, RefusesWhatItCannotHold) {
  for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity(), 1e30F}) {
    std::vector<float> values(512, 1);
    values.back() = bad;
    std::vector<std::byte> bytes(GetParam()->RowBytes(512));
    EXPECT_FALSE(QuantizeRow(*GetParam(), values, bytes.data()));
  }
}

TEST_P(Quantizer, ErrsLessInImportantColumns) {
  constexpr int kCols = 512, kRows = 64;
  const std::vector<float> values = Draw(std::normal_distribution<float>(), kRows * kCols);
  std::vector<float> importance(kCols, 1e-3F);
  for (int col = 0; col < kCols; col += 16) importance[col] = 1e3F;
  const auto error_there = [&](std::span<const float> told) {
    std::vector<std::byte> bytes(kRows * GetParam()->RowBytes(kCols));
    EXPECT_TRUE(QuantizeRows(*GetParam(), values, kCols, bytes.data(), told));
    const std::vector<float> decoded = DecodeMatrix({GetParam(), kRows, kCols, bytes.data()});
    double error = 0;
    for (size_t i = 0; i < values.size(); i += 16) error += (decoded[i] - values[i]) * (decoded[i] - values[i]);
    return error;
  };
  const double plain = error_there({});
  EXPECT_LT(error_there(importance), plain * (GetParam()->name == "MXFP4" ? 0.9 : 0.5));
  EXPECT_NEAR(error_there(std::vector<float>(kCols, 0)), plain, 0.1 * plain);
}

TEST_P(Quantizer, GivesARowTheSameBytesInAnyCompanyAndOnAnyProcessor) {
  constexpr int kCols = 512, kRows = 11;
  const std::vector<float> values = Draw(std::student_t_distribution<float>(4), kRows * kCols);
  const std::vector<float> importance = Draw(std::exponential_distribution<float>(), kCols);
  const int64_t row_bytes = GetParam()->RowBytes(kCols);
  std::vector<std::byte> together(kRows * row_bytes), alone(together.size());
  ASSERT_TRUE(QuantizeRows(*GetParam(), values, kCols, together.data(), importance));
  const auto index = std::ranges::find(QuantizedFormats(), GetParam()) - QuantizedFormats().begin();
  for (int64_t row = 0; row < kRows; ++row) {
    ASSERT_TRUE(quantize::PortableQuantizers()[index](&values[row * kCols], 1, kCols, importance.data(),
                                                      &alone[row * row_bytes]));
  }
  EXPECT_EQ(together, alone);
}

INSTANTIATE_TEST_SUITE_P(To, Quantizer, testing::ValuesIn(QuantizedFormats().begin(), QuantizedFormats().end()),
                         [](const auto& test) { return std::string(test.param->name); });

TEST(QuantizedFormats, AreFoundInAnyCaseAndListedOtherwise) {
  EXPECT_EQ(Must(FindQuantizedFormat("q4_k")), FindFormat("Q4_K"));
  EXPECT_THAT(FindQuantizedFormat("iq2_s"), FailsWith("'iq2_s' is not one of Q8_0, Q6_K, Q5_1, Q5_K, "));
}

TEST(FloatFormats, RoundToTheNearestAndTiesToEven) {
  const auto round_trip = [](std::string_view name, const std::vector<float>& values) {
    std::vector<std::byte> bytes(4 * values.size());
    EXPECT_TRUE(QuantizeRow(*FindFormat(name), values, bytes.data()));
    return DecodeMatrix({FindFormat(name), 1, static_cast<int>(values.size()), bytes.data()});
  };
  EXPECT_THAT(round_trip("F16", {1 + 0x1p-11F, 1 + 0x3p-11F, -0x3p-25F, 0x1p-26F, 65504}),
              testing::ElementsAre(1, 1 + 0x1p-9F, -0x1p-23F, 0, 65504));
  EXPECT_THAT(round_trip("BF16", {1 + 0x1p-8F, 1 + 0x3p-8F, -0x1p100F}),
              testing::ElementsAre(1, 1 + 0x1p-6F, -0x1p100F));
  std::byte bytes[4];
  EXPECT_FALSE(QuantizeRow(*FindFormat("F16"), std::vector{1e5F}, bytes));
  EXPECT_FALSE(QuantizeRow(*FindFormat("F32"), std::vector{std::nanf("")}, bytes));
}

TEST(Mxfp8, TakesTheLeastScaleThatHoldsABlockAndRoundsTiesToEven) {
  std::vector<float> values(3 * 32);
  std::ranges::copy(std::array{448.0F, 17.0F, -19.0F, 0x3p-10F}, values.begin());
  values[32] = -449;
  std::vector<std::byte> codes(values.size()), scales(512);
  ASSERT_TRUE(QuantizeMxfp8(values, 32, codes.data(), scales.data()));
  EXPECT_EQ(scales[0], std::byte{127});
  EXPECT_EQ(scales[16], std::byte{128});
  EXPECT_EQ(scales[32], std::byte{0});
  std::ranges::copy(std::array{448.0F, 16.0F, -20.0F, 0x1p-8F}, values.begin());
  values[32] = -448;
  EXPECT_EQ(DecodeMatrix({FindFormat("MXFP8_TILED"), 3, 32, codes.data(), scales.data()}), values);
}

TEST(Repacking, KeepsEveryValueOfInt4AndMxfp4) {
  constexpr int kCols = 96;
  std::vector<std::byte> codes(kCols);
  for (int i = 0; i < kCols; ++i) codes[i] = static_cast<std::byte>(i * 37 + 5);
  const uint16_t bf16_scales[] = {0x3c23, 0xbb01, 0, 0x3f80, 0x3a7f, 0x4100};
  const uint8_t exponents[] = {120, 0, 127, 1, 130, 119};
  for (const auto& [name, scales] :
       {std::pair<const char*, const void*>("INT4_PACKED", bf16_scales), {"MXFP4_PACKED", exponents}}) {
    const Matrix packed{FindFormat(name), 2, kCols, codes.data(), static_cast<const std::byte*>(scales)};
    const Format* twin = GgufEquivalentOf(*packed.format);
    std::vector<std::byte> bytes(2 * twin->RowBytes(kCols));
    for (int row = 0; row < 2; ++row) ASSERT_TRUE(RepackRow(packed, row, &bytes[row * twin->RowBytes(kCols)]));
    EXPECT_EQ(DecodeMatrix({twin, 2, kCols, bytes.data()}), DecodeMatrix(packed)) << name;
  }
}

}  // namespace
}  // namespace caravan::test
