#include <cmath>

#include "coordinator/config/resources.h"
#include "coordinator/plan/cost/probe.h"
#include "coordinator/plan/cost/speed.h"
#include "model/weights.h"
#include "tests/coordinator/plan_support.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace kernels;
using namespace model;
using namespace plan;

// These machines have so many threads that one stream is bound only by memory bandwidth.
ClusterConfig Machines(int count, int group_size = 1) {
  ClusterConfig config = Nodes(std::vector<int64_t>(count, 512));
  config.workers_per_stage = group_size;
  for (NodeConfig& node : config.nodes) node.bytes_per_second = 100 * kGB;
  return config;
}

Prediction PredictionFor(const Model& model, const ClusterConfig& config, const LinkSpeed& network = {}) {
  return Must(SoundPlan(model, config, FourCoresOfTwoThreads(), network)).prediction.value();
}

TEST(TimeCurve, IsStraightBetweenItsPointsAndBeyond) {
  const TimeCurve curve{{1, 4, 10, 122}};
  EXPECT_EQ(curve.At(0), 0);
  EXPECT_DOUBLE_EQ(curve.At(1), 1);
  EXPECT_DOUBLE_EQ(curve.At(10), 7);
  EXPECT_DOUBLE_EQ(curve.At(512), 506);
}

TEST(Prediction, OneStreamReadsItsWeightsAtTheStatedBandwidth) {
  const Model model = Kimi();
  const Prediction prediction = PredictionFor(model, Machines(1));
  const double limit = kReachedBandwidth * 100e9 / static_cast<double>(StageCost(model, {0, 61}).read_bytes);
  EXPECT_LT(prediction.decode, limit);
  EXPECT_GT(prediction.decode, 0.97 * limit);
  EXPECT_FALSE(prediction.probed);
}

TEST(Prediction, APipelineSpeedsUpPromptsAndManyStreamsButNotOne) {
  const Model model = Kimi(24, 64);
  const auto on = [&](int count) {
    ClusterConfig config = Machines(count);
    for (NodeConfig& node : config.nodes) node.threads = 4;
    return PredictionFor(model, config);
  };
  const Prediction one = on(1);
  const Prediction two = on(2);
  EXPECT_NEAR(two.decode / one.decode, 0.99, 0.01);
  EXPECT_NEAR(two.prefill / one.prefill, 1.5, 0.4);
  EXPECT_NEAR(two.streams_decode / one.streams_decode, 1.5, 0.4);
}

TEST(Prediction, AGroupWaitsForTheMemberWithMoreOfATokensExperts) {
  Model model = Kimi();
  const double evened =
      PredictionFor(model, Machines(2, 2), {0, 1e12}).decode / PredictionFor(model, Machines(1)).decode;
  for (Layer& layer : model.layers) {
    if (auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward)) routed->shared.reset();
  }
  const WeightCost cost = StageCost(model, {0, 61});
  const double experts = static_cast<double>(cost.expert_read_bytes) / static_cast<double>(cost.read_bytes);
  const double gain = 1 / ((1 - experts) / 2 + experts * 5.08 / 8);  // the busier member has 5.08 of the top 8 of 384
  const double alone = PredictionFor(model, Machines(1)).decode;
  EXPECT_NEAR(PredictionFor(model, Machines(2, 2), {0, 1e12}).decode / alone, gain, 0.05);
  EXPECT_NEAR(evened, 1.92, 0.05);  // a shared expert evens most of that out

  // Three exchanges in the dense layer, four in each other, and the logits.
  const auto seconds = [&](double latency) { return 1 / PredictionFor(model, Machines(2, 2), {latency, 1e12}).decode; };
  EXPECT_NEAR(seconds(2e-3) - seconds(1e-3), 244e-3, 1e-6);
}

TEST(Prediction, MissesOfTheExpertCacheWaitForTheDisk) {
  const Model model = Kimi();
  const WeightCost cost = StageCost(model, {0, 61});
  ClusterConfig config = Machines(1);
  const double resident = 1 / PredictionFor(model, config).decode;
  config.nodes[0].expert_cache_bytes = cost.expert_bytes / 4;
  EXPECT_NEAR(1 / PredictionFor(model, config).decode - resident,
              0.75 * static_cast<double>(cost.expert_read_bytes) / 2.5e9, 0.01);
}

// The speeds in docs/performance.md, of slices B and C on an H100 beside 16 Xeon cores.
TEST(Prediction, IsNearWhatAnH100WasMeasuredAt) {
  const auto predict = [](int layers, bool gpu_experts) {
    const ClusterConfig config{.dense_type = "Q6_K",
                               .context = 8192,
                               .nodes = {{.host = "far", .bytes_per_second = 200 * kGB, .gpu_experts = gpu_experts}}};
    const NodeResources node{.memory_bytes = 128 * kGB, .cores = 16, .gpus = {{0, 80 * kGB, 3.35e12}}};
    return Must(MakePlan(Kimi(layers), config, {&node, 1})).prediction.value();
  };
  const Prediction whole = predict(6, true);
  EXPECT_NEAR(whole.decode / 762, 1, 0.25);
  EXPECT_NEAR(whole.prefill / 20645, 1, 0.25);
  EXPECT_NEAR(whole.streams_decode / 2739, 1, 0.25);
  const Prediction hybrid = predict(4, false);
  EXPECT_NEAR(hybrid.decode / 230, 1, 0.25);
  EXPECT_NEAR(hybrid.prefill / 1383, 1, 0.25);
}

TEST(Prediction, ThisMachineNeedsAProbeWhichChangesNothingElse) {
  const Model model = Kimi(4, 16);
  const ClusterConfig config{.nodes = {{.name = "a"}, {.name = "b"}}};
  std::vector<NodeResources> resources = Must(SurveyNodes(config, FourCoresOfTwoThreads()));
  const Plan unprobed = Must(MakePlan(model, config, resources));
  EXPECT_FALSE(unprobed.prediction.has_value());

  resources[0].speed = std::make_shared<NodeSpeed>(AssumedCpuSpeed(2, 1e9));
  resources[1].speed = std::make_shared<NodeSpeed>(AssumedCpuSpeed(2, 1e12));
  const Plan probed = Must(MakePlan(model, config, resources));
  EXPECT_TRUE(probed.prediction.value().probed);
  EXPECT_LT(probed.prediction.value().decode, 1);
  EXPECT_EQ(LayerCounts(probed), LayerCounts(unprobed));
}

TEST(Probe, TimesEveryFormatAndMixer) {
  ModelWork work{.layers = {{.attention_multiply_adds = 256, .cache = {KvType::kF16, 2, 32, 32}},
                            {.recurrent_multiply_adds = 8192, .delta = {.heads = 2, .head_dim = 32, .conv_taps = 4}}},
                 .vocabulary = 1000};
  for (const Format& format : AllFormats())
    work.layers[0].mixer.push_back({{&format, Precision::kFast, 40, 256}, 2, 2 * 40 * format.RowBytes(256)});
  const NodeSpeed speed = Must(ProbeSpeed(work, {1, {AllowedCpus().front()}}, {3, AllowedCpus()}));
  ASSERT_EQ(speed.products.size(), AllFormats().size());
  for (const ProbedProduct& product : speed.products) {
    EXPECT_GT(product.per_weight.seconds.front(), 0) << product.shape.format->name;
    EXPECT_TRUE(std::ranges::is_sorted(product.per_weight.seconds)) << product.shape.format->name;
  }
  const NodeSpeed assumed = AssumedCpuSpeed(1, AssumedBandwidth(1));
  EXPECT_NE(speed.attention.prefill, assumed.attention.prefill);
  EXPECT_NE(speed.delta.decode, assumed.delta.decode);
  EXPECT_TRUE(std::isfinite(speed.contended_read_bytes));
}

}  // namespace
}  // namespace caravan::test
