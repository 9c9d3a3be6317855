#include "kernels/quantize/quantize.h"

#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "tests/support/status.h"

namespace caravan::test {
namespace {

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

  // What ggml's reference quantizers lose of normal values, plus 2%.
  static double Limit() {
    const std::map<std::string_view, double> errors{{"Q8_0", 0.00537}, {"Q6_K", 0.0178}, {"Q5_K", 0.0361},
                                                    {"Q4_K", 0.0714},  {"Q3_K", 0.151},  {"Q2_K", 0.297}};
    return 1.02 * errors.at(GetParam()->name);
  }
};

TEST_P(Quantizer, KeepsNormalValuesOfAnyUsualSize) {
  for (const float size : {0.005F, 0.02F, 1.0F, 5000.0F}) {
    EXPECT_LT(RelativeError(Draw(std::normal_distribution<float>(0, size))), Limit()) << size;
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
    EXPECT_LT(RelativeError(sparse), 0.01) << value;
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

INSTANTIATE_TEST_SUITE_P(To, Quantizer, testing::ValuesIn(QuantizedFormats().begin(), QuantizedFormats().end()),
                         [](const auto& test) { return std::string(test.param->name); });

TEST(QuantizedFormats, AreFoundInAnyCaseAndListedOtherwise) {
  EXPECT_EQ(Must(FindQuantizedFormat("q4_k")), FindFormat("Q4_K"));
  EXPECT_THAT(FindQuantizedFormat("iq2_s"), FailsWith("'iq2_s' is not one of Q8_0, Q6_K, Q5_K, Q4_K, Q3_K, Q2_K"));
}

}  // namespace
}  // namespace caravan::test
