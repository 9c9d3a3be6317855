// Matrix products of every format, against double precision.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/random_matrix.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace kernels;

using Doubles = std::vector<double>;

double Dot(const std::vector<float>& row, const auto* in) {
  double sum = 0;
  for (const float weight : row) sum += double{weight} * *in++;
  return sum;
}

Doubles Times(const RandomMatrix& weights, const auto* in) {
  Doubles out(weights.matrix().rows);
  for (int row = 0; double& value : out) value = Dot(weights.Row(row++), in);
  return out;
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Doubles Gated(const RandomMatrix& gate, const RandomMatrix& up, Activation activation, const float* in) {
  const auto cap = [&](double x, double limit) {
    return activation.kind == Activation::Kind::kSilu ? x : limit * std::tanh(x / limit);
  };
  Doubles out = Times(gate, in);
  std::ranges::transform(out, Times(up, in), out.begin(), [&](double g, double u) {
    return cap(g, activation.gate_cap) * Sigmoid(g) * cap(u, activation.up_cap);
  });
  return out;
}

void ExpectClose(const float* actual, const Doubles& expected, double relative) {
  const double size = std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0) /
                                static_cast<double>(expected.size()));
  for (const double value : expected) ASSERT_NEAR(*actual++, value, relative * size);
}

// Delivers experts one at a time, last first.
class BackwardExperts : public ExpertSource {
 public:
  explicit BackwardExperts(const std::vector<RandomMatrix>& matrices) : matrices_(matrices) {}

  int count() const override { return static_cast<int>(matrices_.size() / 3); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    for (auto index = wanted.rbegin(); index != wanted.rend(); ++index) {
      const RandomMatrix* three = &matrices_[3 * static_cast<size_t>(*index)];
      const Expert expert{*index, three[0].matrix(), three[1].matrix(), three[2].matrix()};
      visit({&expert, 1});
    }
    return OkStatus();
  }

 private:
  const std::vector<RandomMatrix>& matrices_;
};

class ProductTest : public DeviceTest {
 protected:
  std::unique_ptr<Weights> Place(const RandomMatrix& weights, Precision precision = Precision::kFloat) {
    return Must(device_->Place({&weights.matrix(), 1}, precision));
  }

  std::vector<float> Project(const Weights& weights, int outputs, Rows in) {
    const Rows out = Poisoned(in.count, outputs, in.decode_count > 0 ? Phase::kDecode : Phase::kPrefill);
    device_->Project(in, {{weights, out}});
    return Download(out);
  }

  void ExpectProduct(const RandomMatrix& weights, int tokens, Precision precision, Phase phase) {
    const int rows = weights.matrix().rows;
    const int cols = weights.matrix().cols;
    const std::vector<float> in = RandomFloats(tokens * cols, tokens);
    const std::vector<float> out = Project(*Place(weights, precision), rows, Upload(in, cols, phase));
    // Int8 moves each input by up to 1/254 of the largest, which is below 5, evenly: 0.012 as a standard deviation.
    // The limit is five of those, in the direction of the row.
    const double input_error = precision == Precision::kFast ? 0.06 : 1e-5;
    for (int row = 0; row < rows; ++row) {
      const std::vector<float> values = weights.Row(row);
      const double limit = input_error * std::sqrt(Dot(values, values.data()));
      for (int64_t t = 0; t < tokens; ++t) {
        ASSERT_NEAR(out[t * rows + row], Dot(values, &in[t * cols]), limit) << "token " << t << ", row " << row;
      }
    }
  }
};

TEST_P(ProductTest, EveryFormatMatchesDoublePrecisionOnRaggedShapes) {
  struct Shape {
    int rows, cols, tokens;
  };
  for (const Format& format : AllFormats()) {
    for (const Shape shape :
         {Shape{1, 32, 1}, {37, 736, 1}, {33, 288, 15}, {130, 256, 2}, {9, 1184, 3}, {5, 512, 131}, {8, 32, 0}}) {
      const int cols = std::max(shape.cols / format.block_values, 1) * format.block_values;
      SCOPED_TRACE(fmt::format("{} [{}, {}] by {}", format.name, shape.rows, cols, shape.tokens));
      const RandomMatrix weights(format, shape.rows, cols, shape.rows);
      ExpectProduct(weights, shape.tokens, Precision::kFast, Phase::kDecode);
      ExpectProduct(weights, shape.tokens, Precision::kFast, Phase::kPrefill);
      ExpectProduct(weights, shape.tokens, Precision::kFloat, Phase::kPrefill);
    }
  }
}

// The largest sums that 16-bit steps have to hold.
TEST_P(ProductTest, ExtremeInputsDoNotOverflow) {
  for (const Format& format : AllFormats()) {
    const RandomMatrix weights(format, 64, 256, 1);
    const auto placed = Place(weights, Precision::kFast);
    for (int row = 0; row < 64; row += 7) {
      std::vector<float> in = weights.Row(row);
      for (float& value : in) value = row % 2 == 0 || value > 0 ? 1 : -1;
      SCOPED_TRACE(format.name);
      ExpectClose(Project(*placed, 64, Upload(in, 256, Phase::kDecode)).data(), Times(weights, in.data()), 0.01);
    }
  }
}

TEST_P(ProductTest, ATokenGetsTheSameBitsAloneOrInCompany) {
  constexpr int kRows = 40;
  for (const Format& format : AllFormats()) {
    const RandomMatrix weights(format, kRows, 768, 2);
    for (const Precision precision : {Precision::kFast, Precision::kFloat}) {
      const auto placed = Place(weights, precision);
      for (const Phase phase : {Phase::kDecode, Phase::kPrefill}) {
        const Rows in = Upload(RandomFloats(47 * 768, 3), 768, phase);
        const std::vector<float> together = Project(*placed, kRows, in);
        for (const int count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 19}) {  // each width of tile has a loop of its own
          const int first = count % 2 == 0 ? count : 47 - count;
          ASSERT_THAT(Project(*placed, kRows, in.Slice(first, count)),
                      testing::ElementsAreArray(&together[size_t{kRows} * first], size_t{kRows} * count))
              << format.name << " by " << count;
        }
      }
    }
  }
}

TEST_P(ProductTest, ANonFiniteInputGivesNonFiniteOutputs) {
  for (const char* name : {"Q4_K", "Q8_0", "BF16"}) {
    const RandomMatrix weights(*FindFormat(name), 8, 256, 1);
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> in = RandomFloats(256, 1);
      in[77] = bad;
      for (const float value : Project(*Place(weights, Precision::kFast), 8, Upload(in, 256))) {
        EXPECT_FALSE(std::isfinite(value)) << name;
      }
    }
  }
}

TEST_P(ProductTest, ABiasIsAddedToEveryRow) {
  constexpr int kRows = 70, kCols = 64, kTokens = 5;
  const RandomMatrix matrix(*FindFormat("F32"), kRows, kCols, 1);
  const auto weights = Place(matrix);
  const std::vector<float> in = RandomFloats(kTokens * kCols, 2), bias = RandomFloats(kRows, 3);
  const Rows plain = Poisoned(kTokens, kRows), biased = Poisoned(kTokens, kRows);
  const Projection with_bias{*weights, biased, Upload(bias, kRows).data};

  device_->Project(Upload(in, kCols), {{*weights, plain}, with_bias});
  std::vector<float> expected = Download(plain);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] += bias[i % kRows];
  EXPECT_EQ(Download(biased), expected);

  device_->ProjectAdd(Upload(in, kCols), with_bias);
  device_->Scale(0.5F, biased);
  EXPECT_THAT(Download(biased), testing::Pointwise(testing::FloatNear(1e-4), expected));
}

TEST_P(ProductTest, GatedProductsApplyTheirActivation) {
  const RandomMatrix gate(*FindFormat("Q8_0"), 96, 64, 1);
  const RandomMatrix up(*FindFormat("F16"), 96, 64, 2);
  const std::vector<float> in = RandomFloats(3 * 64, 3);
  for (const Activation activation : {Activation{}, Activation{Activation::Kind::kSitu, 4, 25}}) {
    const Rows out = Poisoned(3, 96);
    device_->ProjectGated(Upload(in, 64), *Place(gate), *Place(up), activation, out);
    ExpectClose(Download(out.Slice(2, 1)).data(), Gated(gate, up, activation, &in[128]), 1e-5);
  }
}

TEST_P(ProductTest, ExpertsAreChosenByBiasedScoreWithinTheBestGroups) {
  constexpr int kExperts = 300;
  constexpr int kWidth = 32;
  std::vector<RandomMatrix> matrices;
  matrices.reserve(size_t{3} * kExperts);
  for (int i = 0; i < 3 * kExperts; ++i) matrices.emplace_back(*FindFormat("F32"), kWidth, kWidth, i);
  const auto experts = Must(device_->PlaceExperts(std::make_unique<BackwardExperts>(matrices),
                                                  {Precision::kFloat, 0, kExperts, GetParam().hybrid}));
  const Routing routing{
      .experts = kExperts, .top_k = 2, .normalize = true, .scale = 2.5, .groups = 3, .kept_groups = 1};

  // Expert 5 is the best of all, but its group is not. The bias lifts 299 over 210, and stays out of the weights.
  std::vector<float> scores(kExperts, -9);
  std::vector<float> bias(kExperts, 0);
  scores[5] = 8;
  scores[256] = 2;
  scores[210] = 1;
  scores[299] = 0;
  bias[299] = 0.3F;
  const std::vector<float> in = RandomFloats(kWidth, 1);
  const Rows out = Upload(std::vector<float>(kWidth, 1), kWidth);
  device_->AddExperts(Upload(in, kWidth), Route(Upload(scores, kExperts), Upload(bias, kExperts).data, routing),
                      *experts, {}, out);

  Doubles expected(kWidth, 1);
  for (const size_t e : {256, 299}) {
    const Doubles y = Times(matrices[3 * e + 2], Gated(matrices[3 * e], matrices[3 * e + 1], {}, in.data()).data());
    for (int i = 0; i < kWidth; ++i) expected[i] += 2.5 * Sigmoid(scores[e]) / (Sigmoid(2) + Sigmoid(0)) * y[i];
  }
  ExpectClose(Download(out).data(), expected, 1e-5);
}

TEST_P(ProductTest, SharesOfTheExpertsAddUpToAllOfThem) {
  constexpr int kExperts = 12;
  constexpr int kWidth = 32;
  const auto matrices = [&](int begin, int end) {
    std::vector<RandomMatrix> made;
    made.reserve(size_t{3} * (end - begin));
    for (int i = 3 * begin; i < 3 * end; ++i) made.emplace_back(*FindFormat("F32"), kWidth, kWidth, i);
    return made;
  };
  for (const auto& [tokens, phase] : {std::pair{1, Phase::kDecode}, {9, Phase::kPrefill}}) {
    const Rows in = Upload(RandomFloats(tokens * kWidth, 1), kWidth, phase);
    const Rows scores = Upload(RandomFloats(tokens * kExperts, 2), kExperts, phase);
    const auto sum = [&](std::initializer_list<std::pair<int, int>> shares) {
      const Rows out = Upload(std::vector<float>(static_cast<size_t>(in.count) * kWidth), kWidth,
                              in.decode_count > 0 ? Phase::kDecode : Phase::kPrefill);
      std::vector<float> total;
      for (const auto& [begin, end] : shares) {
        const std::vector<RandomMatrix> held = matrices(begin, end);
        const auto experts = Must(device_->PlaceExperts(std::make_unique<BackwardExperts>(held),
                                                        {Precision::kFloat, begin, kExperts, GetParam().hybrid}));
        const Routing routing{.experts = kExperts, .top_k = 3, .normalize = true};
        device_->AddExperts(in, Route(scores, nullptr, routing), *experts, {}, out);
        total = Download(out);
      }
      return total;
    };
    const std::vector<float> whole = sum({{0, kExperts}});
    ExpectClose(sum({{0, 1}, {1, 2}, {2, 9}, {9, kExperts}}).data(), Doubles(whole.begin(), whole.end()), 1e-5);
  }
}

INSTANTIATE_FOR_ALL_DEVICES(ProductTest);

}  // namespace
}  // namespace caravan::test
