// Whole models against the logits of independent implementations. The limits are those that come with the fixtures.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/device.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tensor_file.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

struct Errors {
  std::vector<double> relative;  // L2 at each position, ascending
  double largest = 0;            // of any logit
  double rms = 0;

  double Median() const { return relative[relative.size() / 2]; }
  int64_t Above(double limit) const { return relative.end() - std::ranges::upper_bound(relative, limit); }
};

// The workers that a fixture runs on.
struct Cluster {
  GroupShare group;
  std::vector<int> cuts;
};

struct Fixture {
  explicit Fixture(const std::string& name) : folder(ReferencePath("fixtures/" + name)) {}

  Pipeline Start(const DeviceMaker& device, PipelineOptions options) const {
    options.group = cluster.group;
    if (cluster.group.size() > 1) options.cuts = cluster.cuts, options.threads = 1;
    return {checkpoint, device, options};
  }

  // Logprobs are logits less a constant. The reference's is added back, so an error in ours counts too.
  Errors Compare(const DeviceMaker& device, const PipelineOptions& options, Phase phase = Phase::kPrefill) const {
    const std::vector<float> logits = expected.Values<float>("logits");
    const size_t vocabulary = checkpoint.model().vocabulary;
    const std::vector<TokenId> tokens = expected.Values<TokenId>("input_ids");
    const std::vector<ScoredToken> scores =
        Start(device, options).Score(tokens, phase == Phase::kDecode ? 1 : 80, phase);
    if (cluster.group.size() > 1) {
      EXPECT_TRUE(Start(device, options).Score(tokens, 33, phase) == scores);
    }
    Errors errors;
    const float* row = logits.data();
    for (const ScoredToken& scored : scores) {
      EXPECT_EQ(scored.top.size(), vocabulary);
      double total = 0, size = 0, distance = 0;
      for (size_t i = 0; i < vocabulary; ++i) total += std::exp(double{row[i]});
      for (const auto [token, logprob] : scored.top) {
        const double error = logprob + std::log(total) - row[token];
        errors.largest = std::max(errors.largest, std::abs(error));
        distance += error * error;
        size += double{row[token]} * row[token];
      }
      errors.relative.push_back(std::sqrt(distance / size));
      errors.rms += distance;
      row += vocabulary;
    }
    EXPECT_EQ(row, logits.data() + logits.size());
    std::ranges::sort(errors.relative);
    errors.rms = std::sqrt(errors.rms / static_cast<double>(logits.size()));
    fmt::print("{}: relative median {:.2g}, max {:.2g}; absolute RMS {:.2g}, max {:.2g}\n", folder.filename().string(),
               errors.Median(), errors.relative.back(), errors.rms, errors.largest);
    return errors;
  }

  void ExpectGreedyTokens(const DeviceMaker& device) const {
    const auto reference = nlohmann::json::parse(ReadFile(folder / "expected.json"));
    Pipeline pipeline = Start(device, {.precision = Precision::kFloat, .cuts = {2}});
    EXPECT_EQ(pipeline.Greedy(reference["prompt"], 32), reference["greedy"].get<std::vector<TokenId>>());
  }

  std::filesystem::path folder;
  Checkpoint checkpoint = Must(Checkpoint::Open(folder));
  TensorFile expected{folder / "expected.safetensors"};
  Cluster cluster;
};

// Gives each token the experts that the reference chose, by way of an overwhelming bias.
class ForcedRouting : public CpuDevice {
 public:
  ForcedRouting(const cpu::Isa& isa, const TensorFile& trace) : CpuDevice(isa, 2), trace_(trace) {}

  void Route(Rows logits, const float* /*bias*/, const Routing& routing, ExpertChoices out) override {
    const auto chosen = trace_.Values<int32_t>(fmt::format("experts.{}", ++layer_));
    for (int row = 0; row < logits.count; ++row) {
      std::vector<float> bias(routing.experts);
      for (int i = 0; i < routing.top_k; ++i) bias[chosen[row * routing.top_k + i]] = 10;
      CpuDevice::Route(logits.Slice(row, 1), bias.data(), routing, out.Slice(row, 1));
    }
  }

 private:
  const TensorFile& trace_;
  int layer_ = 0;
};

class ConformanceTest : public DeviceTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_REFERENCE_DATA();
    DeviceTest::SetUp();
  }

  static void ExpectKimiK2Limits(const Fixture& fixture) {
    EXPECT_LT(fixture.Compare(GetParam(), {.precision = Precision::kFloat}).relative.back(), 1e-4);
    EXPECT_LT(fixture.Compare(GetParam(), {.precision = Precision::kFloat, .kv_type = KvType::kF16}).relative.back(),
              2e-3);
    for (const Phase phase : {Phase::kPrefill, Phase::kDecode}) {
      const Errors errors = fixture.Compare(GetParam(), {}, phase);
      EXPECT_LT(errors.Median(), 0.045);
      EXPECT_LE(errors.Above(0.08), 4);
    }
    fixture.ExpectGreedyTokens(GetParam());
  }

  static void ExpectKimiK3Limits(const Fixture& fixture) { ExpectAbsoluteLimits(fixture, 0.5); }
  static void ExpectK2HorizonLimits(const Fixture& fixture) { ExpectAbsoluteLimits(fixture, 0.15); }

 private:
  static void ExpectAbsoluteLimits(const Fixture& fixture, double fast_rms) {
    EXPECT_LT(fixture.Compare(GetParam(), {.precision = Precision::kFloat}).largest, 1e-3);
    for (const Phase phase : {Phase::kPrefill, Phase::kDecode})
      EXPECT_LT(fixture.Compare(GetParam(), {}, phase).rms, fast_rms);
    fixture.ExpectGreedyTokens(GetParam());
  }
};

TEST_P(ConformanceTest, KimiK2Gguf) { ExpectKimiK2Limits(Fixture("kimi-k2-tiny-gguf")); }
TEST_P(ConformanceTest, KimiK2Int4) { ExpectKimiK2Limits(Fixture("kimi-k2-tiny-int4")); }
TEST_P(ConformanceTest, KimiK3) { ExpectKimiK3Limits(Fixture("kimi-k3-tiny")); }
TEST_P(ConformanceTest, K2Horizon) { ExpectK2HorizonLimits(Fixture("k2-horizon-tiny-mxfp8")); }

INSTANTIATE_FOR_ALL_DEVICES(ConformanceTest);

class GroupConformanceTest : public ConformanceTest {
 protected:
  static void InGroups(const std::string& name, void (*expect)(const Fixture&)) {
    Fixture fixture(name);
    for (const Cluster& cluster :
         {Cluster{{.parts = {1, 1}}}, Cluster{{.parts = {2, 4, 3}, .balance_shared_expert = true}},
          Cluster{{.parts = {1, 2}, .shard_all = false}, {2}}}) {
      SCOPED_TRACE("parts " + testing::PrintToString(cluster.group.parts));
      fixture.cluster = cluster;
      expect(fixture);
    }
  }
};

TEST_P(GroupConformanceTest, KimiK2Gguf) { InGroups("kimi-k2-tiny-gguf", ExpectKimiK2Limits); }
TEST_P(GroupConformanceTest, KimiK2Int4) { InGroups("kimi-k2-tiny-int4", ExpectKimiK2Limits); }
TEST_P(GroupConformanceTest, KimiK3) { InGroups("kimi-k3-tiny", ExpectKimiK3Limits); }
TEST_P(GroupConformanceTest, K2Horizon) { InGroups("k2-horizon-tiny-mxfp8", ExpectK2HorizonLimits); }

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(GroupConformanceTest);

TEST(ForcedRoutingTest, KimiK3IsCloseOnEveryInstructionSet) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Fixture fixture("kimi-k3-tiny");
  const TensorFile trace(fixture.folder / "trace.safetensors");
  for (const cpu::Isa& isa : cpu::SupportedIsas()) {
    const DeviceMaker forced{"forced", [&](int) { return std::make_unique<ForcedRouting>(isa, trace); }};
    EXPECT_LT(fixture.Compare(forced, {}).rms, 0.15) << isa.name;
  }
}

}  // namespace
}  // namespace caravan::test
