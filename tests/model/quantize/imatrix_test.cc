#include "model/quantize/imatrix.h"

#include <numeric>

#include "model/activation_stats.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "worker/calibration/probe.h"

namespace caravan::model::quantizer {
namespace {

using namespace worker;

using test::FailsWith;
using test::Must;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

class Imatrices : public testing::Test {
 protected:
  const RoutedMlp& routed() const { return std::get<RoutedMlp>(source_.model().layers[1].feed_forward); }

  static std::string Seen(const Weight& weight, int first, int columns, float value) {
    ActivationStats stats(weight.values, first, columns);
    stats.Add(std::vector(columns, value));
    return stats.Encode();
  }

  StatusOr<Imatrix> Reopen(const MergedStats& stats) {
    EXPECT_OK(WriteImatrix(Must(File::OpenToWrite(path_)), source_, stats, {"text", 1, 16}));
    return Imatrix::Open(path_, source_);
  }

  // The file has the legacy format, with a count of two chunks.
  StatusOr<Imatrix> OpenOlder(const std::string& name, const std::vector<float>& values, size_t cut = 0) {
    const auto bytes_of = [](auto value) { return std::string(reinterpret_cast<char*>(&value), 4); };
    std::string bytes = bytes_of(1) + bytes_of(name.size()) + name + bytes_of(2) + bytes_of(values.size());
    for (const float value : values) bytes += bytes_of(value);
    test::WriteFile(path_, bytes.substr(0, bytes.size() - cut));
    return Imatrix::Open(path_, source_);
  }

  test::TempDir folder_;
  std::filesystem::path path_ = folder_ / "imatrix.gguf";
  Source source_ = Must(Source::Open(test::WriteTinyModel(folder_.path(), {.layers = 2, .joint_kv_up = true})));
};

TEST_F(Imatrices, HoldEveryMatrixThatTheProbesMultiplied) {
  MergedStats stats(source_, false);
  ASSERT_OK(RunProbes(source_.checkpoint(), {.probes = 17}, [&](std::string_view piece) { return stats.Add(piece); }));
  const Imatrix imatrix = Must(Reopen(stats));
  for (int tensor = 0; tensor < source_.count(); ++tensor) {
    SCOPED_TRACE(source_.tensors()[tensor].name);
    const InputSums sums = Must(imatrix.Read(tensor));
    EXPECT_EQ(sums.squares, stats.Of(tensor).squares);
    const WeightRole role = source_.role(tensor);
    ASSERT_EQ(sums.counts.empty(), role == WeightRole::kVector || role == WeightRole::kEmbedding);
    if (role == WeightRole::kExpert) {
      EXPECT_EQ(std::reduce(sums.counts.begin(), sums.counts.end()), 17 * kProbeTokens * routed().routing.top_k);
    } else {
      EXPECT_THAT(sums.counts, Each(17 * kProbeTokens));
    }
  }
}

TEST_F(Imatrices, JoinTheColumnsOfAGroupAndCountItsRowsOnce) {
  const Weight& head = source_.model().head;
  MergedStats stats(source_, false);
  ASSERT_OK(stats.Add(Seen(head, 0, 128, 2)));
  ASSERT_OK(stats.Add(Seen(head, 128, 128, 3)));
  ASSERT_OK(stats.Add(Seen(RowsOf(head, {64, 64}), 0, 128, 2)));
  const InputSums& sums = stats.Of(source_.TensorOf(head));
  EXPECT_THAT(sums.counts, ElementsAre(1));
  EXPECT_THAT(std::span(sums.squares).subspan(127, 2), ElementsAre(4, 9));

  EXPECT_THAT(stats.Add(Seen(head, 200, 128, 1)), FailsWith("columns that output.weight does not have"));
  EXPECT_THAT(stats.Add(Seen(head, 0, 128, INFINITY)), FailsWith("not finite"));
  EXPECT_THAT(stats.Add("short"), FailsWith("cannot be 5 bytes long"));
}

TEST_F(Imatrices, ReportUnreachedExpertsAndLendThemTheLayersMean) {
  const Weight& down = routed().experts[3].down;
  MergedStats stats(source_, false);
  ASSERT_OK(stats.Add(Seen(down, 0, down.cols, 2)));
  const Imatrix imatrix = Must(Reopen(stats));
  EXPECT_THAT(DescribeUnreached(source_, [&](int tensor) { return imatrix.Unreached(tensor); }),
              testing::HasSubstr("never reached 7 of the 8 routed experts (7 in layer 1)"));
  EXPECT_THAT(MeanSquares(Must(imatrix.Read(source_.TensorOf(down)))), Each(FloatNear(4, 0.25F)));
  EXPECT_THAT(MeanSquares({{0, 0}, {0}}), testing::IsEmpty());
}

TEST_F(Imatrices, AreReadInTheOlderFormToo) {
  const Imatrix imatrix = Must(OpenOlder("output.weight", std::vector(256, 6.0F)));
  EXPECT_THAT(MeanSquares(Must(imatrix.Read(source_.TensorOf(source_.model().head)))), Each(FloatNear(3, 0.2F)));
}

TEST_F(Imatrices, AreRefusedIfDamagedOrForAnotherModel) {
  EXPECT_THAT(OpenOlder("output.weight", std::vector(256, 1.0F), 1), FailsWith("is cut short"));
  EXPECT_THAT(OpenOlder("output.weight", std::vector(128, 1.0F)), FailsWith("for another model"));
  EXPECT_THAT(OpenOlder("other.weight", std::vector(256, 1.0F)), FailsWith("none of this model's tensors"));
  EXPECT_THAT(OpenOlder("output.weight", std::vector(256, NAN)), FailsWith("negative or not finite"));
  EXPECT_THAT(Imatrix::Open(folder_ / "tiny.gguf", source_), FailsWith("not an importance matrix"));
}

}  // namespace
}  // namespace caravan::model::quantizer
