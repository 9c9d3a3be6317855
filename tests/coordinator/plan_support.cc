#include "tests/coordinator/plan_support.h"

#include <gtest/gtest.h>

#include <map>

#include "coordinator/config/resources.h"
#include "model/memory/dense_type.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "model/weights.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace kernels;
using namespace model;
using namespace plan;

Weight Shaped(int rows, int cols, std::string_view format_name = "Q8_0") {
  const Format* format = FindFormat(format_name);
  return {.format = format, .rows = rows, .cols = cols, .values = {.bytes = rows * format->RowBytes(cols)}};
}

StatusOr<std::vector<GpuInfo>> NoGpus() { return Error(StatusCode::kFailedPrecondition, "there is no GPU"); }

// Checks that every layer is on exactly one stage, and each of its experts on exactly one member.
void ExpectWhole(const Plan& plan, const Model& model) {
  const auto* routed = std::get_if<RoutedMlp>(&model.layers.back().feed_forward);
  int next_layer = 0;
  for (size_t first = 0, stage = 0; first < plan.workers.size(); ++stage) {
    const StageSpec& leader = plan.workers[first].spec;
    EXPECT_EQ(leader.layers.begin, std::exchange(next_layer, leader.layers.end));
    EXPECT_GT(leader.layers.size(), 0);
    int next_expert = 0;
    for (int member = 0; member < leader.share.size(); ++member) {
      const PlannedWorker& worker = plan.workers.at(first++);
      EXPECT_EQ(worker.stage, stage);
      EXPECT_EQ(worker.spec.layers, leader.layers);
      GroupShare share = leader.share;
      share.member = member;
      EXPECT_EQ(worker.spec.share, share);
      EXPECT_EQ(worker.spec.slots, plan.max_sequences + plan.snapshots);
      const ExpertRange experts = worker.experts.value_or(ExpertRange());
      EXPECT_EQ(experts.begin, std::exchange(next_expert, experts.end));
    }
    EXPECT_EQ(next_expert, routed == nullptr ? 0 : routed->routing.experts);
  }
  EXPECT_EQ(next_layer, model.LayerCount());
}

void ExpectWithinMemory(const Plan& plan, const Model& model, const ClusterConfig& config, const Machine& machine) {
  std::map<std::string, int64_t> planned;
  for (const PlannedWorker& worker : plan.workers) {
    const Model own = WithDenseType(ShareOf(model, worker.spec.share, config.dense_type), config.dense_type);
    EXPECT_EQ(worker.weight_bytes + worker.disk_expert_bytes, StageCost(own, worker.spec.layers).bytes);
    EXPECT_GT(worker.planned_bytes,
              worker.weight_bytes + CacheBytes(own, worker.spec) + WorkingBytes(own, worker.spec));
    planned[worker.node] += worker.planned_bytes;
  }
  for (const NodeConfig& node : config.nodes)
    EXPECT_LE(planned[node.name], node.memory_bytes.value_or(machine.memory_bytes));
}

void ExpectSound(const Plan& plan, const Model& model, const ClusterConfig& config, const Machine& machine) {
  ExpectWhole(plan, model);
  ExpectWithinMemory(plan, model, config, machine);
  EXPECT_GE(plan.pages * kPageTokens, plan.context);
  EXPECT_LE(plan.max_sequences, plan.chunk_tokens);
}

}  // namespace

Model Kimi(int layers, int experts, std::string_view expert_format) {
  constexpr int kHidden = 7168;
  const auto norm = [](int size) { return Norm{.gain = Shaped(1, size, "F32")}; };
  const auto mlp = [](int inner, std::string_view format) {
    return Mlp{Shaped(inner, kHidden, format), Shaped(inner, kHidden, format), Shaped(kHidden, inner, format)};
  };
  Layer layer{.mixer_norm = norm(kHidden),
              .mixer = LatentAttention{.heads = 64,
                                       .latent_dim = 512,
                                       .nope_dim = 128,
                                       .rope_dim = 64,
                                       .value_dim = 128,
                                       .query_down = Shaped(1536, kHidden),
                                       .query_norm = norm(1536),
                                       .query_up = Shaped(64 * 192, 1536),
                                       .kv_down = Shaped(576, kHidden),
                                       .kv_norm = norm(512),
                                       .key_up = std::vector(64, Shaped(512, 128)),
                                       .key_up_transposed = true,
                                       .value_up = std::vector(64, Shaped(128, 512)),
                                       .output = Shaped(kHidden, 64 * 128)},
              .feed_forward_norm = norm(kHidden),
              .feed_forward = mlp(18432, "Q8_0")};
  Model model{.hidden = kHidden,
              .vocabulary = 163840,
              .context = 262144,
              .embedding = Shaped(163840, kHidden),
              .layers = {layer},
              .output_norm = norm(kHidden),
              .head = Shaped(163840, kHidden)};
  model.head.values.offset = model.embedding.values.bytes;
  layer.feed_forward = RoutedMlp{.routing = {.experts = experts, .top_k = 8},
                                 .router = Shaped(experts, kHidden, "F32"),
                                 .experts = std::vector(experts, mlp(2048, expert_format)),
                                 .shared = mlp(2048, "Q8_0")};
  model.layers.resize(layers, layer);
  return model;
}

Model WithDeltaLayers(Model model) {
  const Weight wide = Shaped(64 * 128, model.hidden);
  const Weight conv = Shaped(64 * 128, 4, "F32");
  const Weight vector = Shaped(1, 128, "F32");
  const DeltaAttention delta{.heads = 64,
                             .head_dim = 128,
                             .conv_taps = 4,
                             .query = wide,
                             .key = wide,
                             .value = wide,
                             .query_conv = conv,
                             .key_conv = conv,
                             .value_conv = conv,
                             .decay_down = Shaped(128, model.hidden),
                             .decay_up = Shaped(64 * 128, 128),
                             .decay_bias = Shaped(1, 64 * 128, "F32"),
                             .decay_rate = vector,
                             .beta = Shaped(64, model.hidden),
                             .gate = wide,
                             .output_norm = {vector},
                             .output = Shaped(model.hidden, 64 * 128)};
  for (int layer = 0; layer < model.LayerCount(); ++layer) {
    if (layer % 4 != 3) model.layers[layer].mixer = delta;
  }
  return model;
}

ClusterConfig Nodes(const std::vector<int64_t>& gigabytes) {
  ClusterConfig config{.nodes = {}};
  for (const int64_t size : gigabytes) {
    config.nodes.push_back(
        {.name = fmt::format("n{}", config.nodes.size()), .host = "far", .memory_bytes = size * kGB});
  }
  return config;
}

Machine FourCoresOfTwoThreads() {
  return {
      .total_bytes = 64 * kGB, .memory_bytes = 60 * kGB, .cores = {{0, 4}, {1, 5}, {2, 6}, {3, 7}}, .usable_cores = 4};
}

StatusOr<Plan> SoundPlan(const Model& model, const ClusterConfig& config, const Machine& machine,
                         const LinkSpeed& network) {
  ASSIGN_OR_RETURN(const std::vector<NodeResources> resources, SurveyNodes(config, machine));
  ASSIGN_OR_RETURN(Plan plan, MakePlan(model, config, resources, network));
  ExpectSound(plan, model, config, machine);
  return plan;
}

StatusOr<Plan> SoundChange(const Model& model, const ClusterConfig& config, const Plan& current) {
  ASSIGN_OR_RETURN(const std::vector<NodeResources> resources, SurveyNodes(config, FourCoresOfTwoThreads()));
  ASSIGN_OR_RETURN(Plan plan, Replan(model, config, resources, current));
  ExpectSound(plan, model, config, FourCoresOfTwoThreads());
  EXPECT_EQ(plan.context, current.context);
  EXPECT_EQ(plan.chunk_tokens, current.chunk_tokens);
  EXPECT_EQ(plan.max_sequences, current.max_sequences);
  return plan;
}

std::vector<int> LayerCounts(const Plan& plan) {
  std::vector<int> counts;
  for (const PlannedWorker& worker : plan.workers) {
    if (worker.spec.share.member == 0) counts.push_back(worker.spec.layers.size());
  }
  return counts;
}

StatusOr<Plan> GpuPlan(const Model& model, const ClusterConfig& config, const std::vector<int64_t>& gigabytes) {
  ASSIGN_OR_RETURN(std::vector<NodeResources> resources, SurveyNodes(config, FourCoresOfTwoThreads()));
  std::vector<GpuInfo> gpus;
  for (const int64_t size : gigabytes) gpus.push_back({static_cast<int>(gpus.size()), size * kGB, 1e12, size != 48});
  RETURN_IF_ERROR(SurveyGpus(config, resources, [&] { return gpus.empty() ? NoGpus() : gpus; }));
  return MakePlan(model, config, resources);
}

}  // namespace caravan::test
