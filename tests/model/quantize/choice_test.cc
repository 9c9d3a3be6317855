#include "model/quantize/choice.h"

#include <random>

#include "model/quantize/output.h"
#include "model/quantize/sensitivity.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "worker/calibration/probe.h"

namespace caravan::model::quantizer {
namespace {

using namespace kernels;
using namespace worker;

using test::Must;

TEST(Allocation, StaysInItsBudgetAndNearTheBestOfAllChoices) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<Candidates> candidates(6);
    int64_t least = 0;
    for (Candidates& tensor : candidates) {
      const int64_t size = &tensor == candidates.data() ? 60 : 4 + random() % 4;
      tensor = {{{nullptr, 4 * size, 1}, {nullptr, 5 * size, 0.25}, {nullptr, 8 * size, 0.004}},
                static_cast<double>(size * (1 + random() % 8))};
      least += 4 * size;
    }
    const int64_t budget = least + random() % least;
    const auto total_error = [&](const std::vector<int>& chosen) {
      double sum = 0;
      int64_t bytes = 0;
      for (size_t i = 0; i < candidates.size(); ++i) {
        sum += candidates[i].sensitivity * candidates[i].items[chosen[i]].error;
        bytes += candidates[i].items[chosen[i]].bytes;
      }
      return bytes <= budget ? sum : 1e9;
    };
    double best = 1e9;
    for (int n = 0; n < 729; ++n)
      best = std::min(best, total_error({n % 3, n / 3 % 3, n / 9 % 3, n / 27 % 3, n / 81 % 3, n / 243}));
    EXPECT_LE(total_error(Allocate(candidates, budget)), 1.25 * best) << round;
  }
}

TEST(FormatForRows, IsTheNearestThatHoldsThem) {
  for (const auto& [wanted, got] :
       {std::pair("Q2_K", "IQ4_NL"), {"Q4_K", "IQ4_NL"}, {"Q5_K", "Q5_0"}, {"Q6_K", "Q5_1"}, {"Q4_0", "Q4_0"}}) {
    EXPECT_EQ(FormatForRows(*FindFormat(wanted), 576)->name, got);
    EXPECT_EQ(FormatForRows(*FindFormat(wanted), 512)->name, wanted);
  }
}

class Sizing : public testing::Test {
 protected:
  int64_t BytesOf(const Formats& formats) const { return Must(LayOutGguf(source_, formats, {}, "a.gguf", 0)).Bytes(); }

  Fits Within(int64_t size) const {
    return
        [this, size](const Formats& formats) { return BytesOf(formats) <= size ? OkStatus() : Invalid("too large"); };
  }

  int gates() const {
    return source_.TensorOf(std::get<RoutedMlp>(source_.model().layers[1].feed_forward).experts[0].gate);
  }

  test::TempDir folder_;
  Source source_ = Must(Source::Open(test::WriteTinyModel(folder_.path(), {.layers = 2, .mixed_formats = false})));
};

TEST_F(Sizing, NoOutputExceedsItsSizeAndExpertsGrowWithIt) {
  const int64_t least = BytesOf(ListChoices(source_, nullptr, Within(0)).Smallest());
  std::vector<std::string_view> experts;
  for (int64_t size = least; size < 16 * least; size += size / 12) {
    const Formats formats = Choose(ListChoices(source_, nullptr, Within(size)), Within(size));
    EXPECT_LE(BytesOf(formats), size);
    if (experts.empty() || experts.back() != formats[gates()]->name) experts.push_back(formats[gates()]->name);
  }
  EXPECT_EQ(experts.front(), "Q2_K");
  EXPECT_GE(experts.size(), 6);
  EXPECT_TRUE(std::ranges::is_sorted(experts, {}, [](auto name) { return FindFormat(name)->RowBytes(256); }));
}

TEST_F(Sizing, NamedExpertsKeepTheirFormatAndTheRestStopAtEightBits) {
  const Fits any = Within(INT64_MAX);
  const Formats formats = Choose(ListChoices(source_, FindFormat("Q3_K"), any), any);
  EXPECT_EQ(formats[gates()]->name, "Q3_K");
  EXPECT_EQ(formats[source_.TensorOf(source_.model().head)]->name, "Q8_0");
  EXPECT_EQ(formats[source_.TensorOf(source_.model().output_norm.gain)]->name, "F32");
}

TEST(Sensitivity, FollowsWhatASublayerAddsToTheResidual) {
  const test::TempDir folder;
  test::GgufContents contents =
      test::TinyGguf({.architecture = test::TinyModel::Architecture::kLlama, .layers = 3, .mixed_formats = false});
  std::string& bytes = test::FindTensor(contents.tensors, "blk.1.ffn_down.weight").bytes;
  for (float& value : std::span(reinterpret_cast<float*>(bytes.data()), bytes.size() / 4)) value /= 100;
  const Source source = Must(Source::Open(test::WriteGguf(folder / "quiet", contents)));

  MergedStats stats(source, true);
  const std::vector<double> residuals =
      Must(RunProbes(source.checkpoint(), {.probes = 2}, [&](std::string_view piece) { return stats.Add(piece); }));
  std::vector<Candidates> candidates = ListChoices(source, nullptr, {}).candidates;
  ASSERT_OK(MeasureCandidates(source, {.probes = &stats}, residuals, 2, {}, candidates));

  const auto up = [&](int layer) {
    return candidates[source.TensorOf(std::get<Mlp>(source.model().layers[layer].feed_forward).up)];
  };
  EXPECT_LT(up(1).sensitivity, 1e-3 * up(0).sensitivity);
  EXPECT_LT(up(1).sensitivity, 1e-3 * up(2).sensitivity);
  EXPECT_TRUE(std::ranges::is_sorted(up(0).items, std::greater(), &Candidates::Item::error));
  EXPECT_NEAR(up(0).items.front().error, 0.07, 0.05);  // Q2_K
  EXPECT_EQ(up(0).items.back().error, 0);
}

}  // namespace
}  // namespace caravan::model::quantizer
