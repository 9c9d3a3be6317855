// What needs a GPU that can be told how to behave: Blackwell's library with its faults, and a driver that refuses.

#include <gmock/gmock.h>

#include <cstdlib>

#include "kernels/cuda/device.h"
#include "tests/kernels/cuda_side.h"

namespace caravan::test {
namespace {

using namespace kernels;

class EmulatedCudaTest : public testing::Test {
 protected:
  void TearDown() override {
    unsetenv("CARAVAN_EMULATE_BLACKWELL");
    unsetenv("CARAVAN_EMULATE_REFUSING");
  }

  // On an H100 if `library` is null.
  static Floats Multiply(const char* library, const RandomMatrix& weights, const Floats& values, int decode_count) {
    library != nullptr ? setenv("CARAVAN_EMULATE_BLACKWELL", library, 1) : unsetenv("CARAVAN_EMULATE_BLACKWELL");
    Side side{Must(MakeCudaDevice({})), Precision::kFast};
    const Rows in = side.Put(values, weights.matrix().cols, decode_count);
    const Rows out = side.Like(in, weights.matrix().rows);
    side.device->Project(in, {{side.Place(weights), out}});
    return side.Get(out);
  }

  // How many tokens a loop of 9 draws if it is told to stop at the second. None if it does not run.
  static int LoopLength() {
    Side side{Must(MakeCudaDevice({.loops = true})), Precision::kFast};
    const Rows logits = side.Random(1, 100, 1, 1);
    size_t count = 0;
    const SamplingParams params;
    const std::array<PageId, 1> pages{};
    Must(side.device->Loop({.sequence = {0, 0, 1, pages},
                            .draw = {&params},
                            .max_draws = 9,
                            .forward = [&] { return logits; },
                            .drawn = [&](const auto& draws) { return (count += draws.size()) < 2; }}));
    EXPECT_EQ(side.Get(logits), RandomFloats(100, 1));
    return static_cast<int>(count);
  }
};

TEST_F(EmulatedCudaTest, BlockScalingServesPrefillRowsAloneAndOnlyIfItPassesItsCheck) {
  constexpr int kRows = 150, kCols = 288;
  const RandomMatrix weights(*FindFormat("MXFP8_TILED"), kRows, kCols, 1);
  const Floats values = RandomFloats(3 * kCols, 2);
  const Floats plain = Multiply(nullptr, weights, values, 2);
  const Floats scaled = Multiply("sound", weights, values, 2);
  EXPECT_TRUE(std::equal(plain.begin(), plain.end() - kRows, scaled.begin()));
  EXPECT_NE(scaled, plain);
  EXPECT_LT(Distance(scaled, plain, kRows), 2e-3);
  for (const char* fault : {"absent", "linear", "batch_size"})
    EXPECT_EQ(Multiply(fault, weights, values, 2), plain) << fault;
}

TEST_F(EmulatedCudaTest, BlockScalingTakesATallMatrixInPanelsAndKeepsWhatIsNotFinite) {
  constexpr int kRows = 16001, kCols = 32;
  const RandomMatrix weights(*FindFormat("MXFP8"), kRows, kCols, 1);
  Floats values = RandomFloats(3 * kCols, 2);
  values[kCols] = INFINITY;
  values.back() = NAN;
  Floats scaled = Multiply("sound", weights, values, 0);
  EXPECT_THAT(Floats(scaled.begin() + kRows, scaled.end()), testing::Each(testing::IsNan()));
  scaled.resize(kRows);
  values.resize(kCols);
  EXPECT_THAT(Distance(scaled, Multiply(nullptr, weights, values, 0), kRows),
              testing::AllOf(testing::Gt(0), testing::Lt(2e-3)));
}

TEST_F(EmulatedCudaTest, ALoopStopsAfterOneMoreTurnAndDoesWithoutWhatTheDriverRefuses) {
  EXPECT_EQ(LoopLength(), 3);
  setenv("CARAVAN_EMULATE_REFUSING", "overlap", 1);
  EXPECT_EQ(LoopLength(), 3);
  setenv("CARAVAN_EMULATE_REFUSING", "loops", 1);
  EXPECT_EQ(LoopLength(), 0);
}

}  // namespace
}  // namespace caravan::test
