#include "coordinator/plan/plan.h"

#include <algorithm>
#include <random>

#include "base/size.h"
#include "coordinator/config/cluster_file.h"
#include "coordinator/config/resources.h"
#include "coordinator/plan/cost/gpu_costs.h"
#include "coordinator/plan/draft.h"
#include "coordinator/plan/partition.h"
#include "model/memory/scratch.h"
#include "model/weights.h"
#include "tests/coordinator/plan_support.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace model;
using namespace plan;

using ::testing::AllOf;
using ::testing::ElementsAre;

TEST(Partition, FindsTheSplitThatAnExhaustiveSearchDoes) {
  constexpr int kLayers = 8;
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const auto is_non_monotonic = [trial](int part) { return (trial >> part) % 2 == 1; };
    double costs[3][kLayers + 1][kLayers + 1];
    for (int part = 0; part < 3; ++part) {
      for (auto& row : costs[part]) {
        std::ranges::generate(row, [&] { return random() % 50; });
        if (!is_non_monotonic(part)) std::ranges::sort(row);
        for (double& cost : row) {
          if (random() % 2 == 0) cost = kInfeasible;
        }
      }
    }
    const auto worst = [&](int a, int b) { return std::max({costs[0][0][a], costs[1][a][b], costs[2][b][kLayers]}); };
    double best = kInfeasible;
    for (int a = 1; a < kLayers; ++a) {
      for (int b = a + 1; b < kLayers; ++b) best = std::min(best, worst(a, b));
    }
    const auto cost = [&](int part, LayerRange own) { return costs[part][own.begin][own.end]; };
    const auto cut = Partition({0, kLayers}, 3, cost, {}, is_non_monotonic);
    EXPECT_EQ(cut.empty() ? kInfeasible : worst(cut[0].end, cut[1].end), best) << trial;
  }
}

TEST(Partition, EvaluatesLongRangesOnlyForTheLastPart) {
  const auto cost = [](int part, LayerRange own) {
    EXPECT_TRUE(part == 15 || own.size() <= 7);
    return own.size();
  };
  for (const LayerRange own : Partition({0, 96}, 16, cost)) EXPECT_EQ(own.size(), 6);
}

TEST(Planner, TheExamplesForKimiFitWithTheWholeContext) {
  for (const std::string name : {"344gb-2x192", "344gb-1x512", "447gb-2x256", "447gb-1x512"}) {
    const ClusterConfig config = Must(ReadClusterFile(SourcePath("configs/kimi-k2.6-" + name + ".yaml")));
    const Plan plan = Must(SoundPlan(Kimi(61, 384, name.starts_with("344") ? "Q2_K" : "Q3_K"), config));
    EXPECT_EQ(plan.context, 262144);
    EXPECT_EQ(plan.chunk_tokens, 512);
    EXPECT_EQ(plan.workers.back().experts, (ExpertRange{0, 384}));
  }
}

TEST(Planner, TheShortfallIsWhatMustBeAdded) {
  const Model model = Kimi();
  ClusterConfig config = Nodes({160, 160});
  config.context = 262144;
  const Status refusal = SoundPlan(model, config).status();
  ASSERT_THAT(refusal, AllOf(FailsWith("does not fit"), FailsWith("has 160.0 GB"), FailsWith("add memory")));
  const std::string_view message = Message(refusal);
  const double shortfall = std::stod(std::string(message.substr(message.find_first_of("0123456789"))));
  for (const double slack : {-1.0, 1.0}) {
    for (NodeConfig& node : config.nodes) node.memory_bytes = static_cast<int64_t>((160 + shortfall / 2 + slack) * kGB);
    EXPECT_EQ(SoundPlan(model, config).ok(), slack > 0);
  }
}

TEST(Planner, TheContextIsTheMostThatFitsUnlessGiven) {
  const Model model = Kimi();
  ClusterConfig config = Nodes({180, 180});
  const Plan plan = Must(SoundPlan(model, config));
  EXPECT_GT(plan.context, 100'000);
  EXPECT_LT(plan.context, 262144);
  config.chunk_tokens = plan.chunk_tokens;
  config.max_sequences = plan.max_sequences;
  config.context = plan.context + 1;
  EXPECT_THAT(SoundPlan(model, config),
              AllOf(FailsWith(fmt::format("`context: {}`", plan.context)), FailsWith("`kv_type: fp8`")));
  config.context = 262145;
  EXPECT_THAT(SoundPlan(model, config), FailsWith("at most 262144"));
}

TEST(Planner, ChunksShrinkBeforeAPlanIsRefused) {
  const Model model = Kimi(4, 64);
  ClusterConfig config = Nodes({100});
  config.context = config.cache_tokens = 4096;
  config.nodes[0].memory_bytes = Must(SoundPlan(model, config)).workers[0].planned_bytes - 1;
  EXPECT_EQ(Must(SoundPlan(model, config)).chunk_tokens, 256);
  config.chunk_tokens = 512;
  EXPECT_THAT(SoundPlan(model, config), FailsWith("lower `chunk_tokens`"));
}

TEST(Planner, SettingsThatAreGivenAreKept) {
  const Model model = Kimi(4, 64);
  ClusterConfig config = Nodes({100});
  config.precision = Precision::kFloat;
  config.cache_tokens = 1000;
  config.chunk_tokens = 7;
  const Plan plan = Must(SoundPlan(model, config));
  EXPECT_EQ(plan.context, 1000);
  EXPECT_EQ(plan.pages, 16);
  EXPECT_EQ(plan.chunk_tokens, 7);
  EXPECT_EQ(plan.workers[0].spec.kv_type, KvType::kF32);
}

TEST(Planner, AFasterNodeTakesMoreUntilItsMemoryIsFull) {
  const Model model = Kimi();
  ClusterConfig config = Nodes({512, 512});
  EXPECT_THAT(LayerCounts(Must(SoundPlan(model, config))), ElementsAre(31, 30));
  config.nodes[0].bytes_per_second = 100 * kGB;
  config.nodes[1].bytes_per_second = 300 * kGB;
  EXPECT_THAT(LayerCounts(Must(SoundPlan(model, config))), ElementsAre(::testing::Lt(25), ::testing::Gt(36)));
  config.nodes[0].threads = 16;
  config.nodes[1].threads = 48;
  EXPECT_THAT(LayerCounts(Must(SoundPlan(model, config))), ElementsAre(15, 46));
  config.nodes[1].memory_bytes = 245 * kGB;
  EXPECT_THAT(LayerCounts(Must(SoundPlan(model, config))), ElementsAre(21, 40));
}

TEST(Planner, HonoursLayers) {
  const Model model = Kimi(10, 8);
  ClusterConfig config = Nodes({100, 100, 100});
  const auto with = [&](LayerRange first, LayerRange last) {
    config.nodes.front().layers = first;
    config.nodes.back().layers = last;
    return SoundPlan(model, config);
  };
  EXPECT_THAT(LayerCounts(Must(with({0, 1}, {8, 10}))), ElementsAre(1, 7, 2));
  EXPECT_THAT(with({1, 2}, {8, 10}), FailsWith("no node holds layers 0-0, before node 'n0'"));
  EXPECT_THAT(with({0, 1}, {8, 9}), FailsWith("no node holds layers 9-9"));
  EXPECT_THAT(with({0, 5}, {4, 10}), FailsWith("node 'n2' starts at layer 4, but layers up to 4 belong"));
  EXPECT_THAT(with({0, 5}, {5, 10}), FailsWith("use fewer workers"));
  EXPECT_THAT(with({0, 1}, {8, 11}), FailsWith("the model's layers are 0-9"));
}

TEST(Planner, SuggestsAnExpertCacheThatThenFits) {
  const Model model = Kimi();
  ClusterConfig config = Nodes({64});
  config.nodes[0].workers = 2;
  const Status refusal = SoundPlan(model, config).status();
  ASSERT_THAT(refusal, FailsWith("set `expert_cache: "));
  const std::string_view rest = Message(refusal).substr(Message(refusal).find("expert_cache: ") + 14);
  const int64_t suggested = Must(ParseBytes(rest.substr(0, rest.find('`'))));
  EXPECT_GT(suggested, 32 * kGB);

  config.nodes[0].expert_cache_bytes = suggested;
  const Plan plan = Must(SoundPlan(model, config));
  EXPECT_GE(plan.context, 8192);
  for (const PlannedWorker& worker : plan.workers) {
    EXPECT_THAT(worker.expert_cache_bytes,
                AllOf(::testing::Le(suggested / 2), ::testing::Gt(suggested / 2 - kGB / 50)));
    EXPECT_GT(worker.planned_bytes, worker.weight_bytes + worker.expert_cache_bytes + worker.cache_bytes);
  }
  config.nodes[0].expert_cache_bytes = 28'000'000;
  EXPECT_THAT(SoundPlan(model, config), FailsWith("raise it to 29MB or more"));
  config.nodes[0].expert_cache_bytes = 29'000'000;
  EXPECT_OK(SoundPlan(model, config));
}

TEST(Planner, FillsMemoryBeforeItReadsFromDisk) {
  ClusterConfig config = Nodes({256, 64});
  config.context = 8192;
  config.nodes[1].expert_cache_bytes = 32 * kGB;
  EXPECT_GT(Must(SoundPlan(Kimi(), config)).workers[0].planned_bytes, 248 * kGB);
}

TEST(Planner, CountsWhatDenseTypeSaves) {
  const Model model = Kimi(8, 8);
  ClusterConfig config = Nodes({100});
  const PlannedWorker stored = Must(SoundPlan(model, config)).workers[0];
  config.dense_type = "Q4_K";
  const PlannedWorker converted = Must(SoundPlan(model, config)).workers[0];
  EXPECT_EQ(converted.spec.dense_type, "Q4_K");
  EXPECT_GT(stored.weight_bytes - converted.weight_bytes, kGB);
  EXPECT_EQ(stored.token_bytes - converted.token_bytes, stored.weight_bytes - converted.weight_bytes);
  const int64_t saved = stored.weight_bytes - converted.weight_bytes;
  const int64_t page_tables = saved / 512;
  EXPECT_NEAR(stored.planned_bytes - converted.planned_bytes, saved + page_tables, 1);
}

TEST(Planner, PlansTheLargestModelOnSixteenStages) {
  ClusterConfig config = Nodes({400, 400, 400, 400});
  for (NodeConfig& node : config.nodes) node.workers = 4;
  const std::vector<int> counts = LayerCounts(Must(SoundPlan(Kimi(93, 896), config)));
  EXPECT_EQ(counts.size(), 16);
  EXPECT_EQ(std::ranges::max(counts), 6);
}

TEST(Planner, AWorkerHasRoomForEveryStepInFlight) {
  const Model model = Kimi(24, 8);
  ClusterConfig config = Nodes({100, 100});
  config.nodes[1].workers = 15;
  const Plan plan = Must(SoundPlan(model, config));
  const int64_t step_bytes = int64_t{plan.chunk_tokens} * model.hidden * int64_t{sizeof(float)};
  const PlannedWorker& worker = plan.workers[8];
  EXPECT_GT(worker.planned_bytes - worker.weight_bytes - worker.cache_bytes - WorkingBytes(model, worker.spec),
            (std::ssize(plan.workers) + 1) * step_bytes);
}

TEST(Planner, AnyClusterGetsASoundPlanOrTheShortfall) {
  const Model model = Kimi(12, 64);
  std::mt19937 random(2);
  int fitted = 0;
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int64_t> gigabytes(1 + random() % 4);
    std::ranges::generate(gigabytes, [&] { return 2 + random() % 12; });
    ClusterConfig config = Nodes(gigabytes);
    for (NodeConfig& node : config.nodes) node.workers = 1 + static_cast<int>(random() % 3);
    const StatusOr<Plan> plan = SoundPlan(model, config);
    if (!plan.ok()) {
      EXPECT_THAT(plan, FailsWith("B short")) << trial;
    }
    fitted += plan.ok() ? 1 : 0;
  }
  EXPECT_GT(fitted, 20);
  EXPECT_LT(fitted, 80);
}

TEST(Planner, SnapshotsTakeOnlyMemoryThatTheContextLeaves) {
  const Model model = WithDeltaLayers(Kimi(8, 8));
  ClusterConfig config = Nodes({100, 100});
  config.context = config.cache_tokens = 4096;
  const Plan ample = Must(SoundPlan(model, config));
  EXPECT_EQ(ample.snapshots, 16 + 3);
  EXPECT_EQ(Must(SoundPlan(Kimi(8, 8), config)).snapshots, 0);

  config.prefix_cache = config.speculation = false;
  const Plan bare = Must(SoundPlan(model, config));
  EXPECT_EQ(bare.snapshots, 0);
  EXPECT_GT(ample.workers[0].planned_bytes, bare.workers[0].planned_bytes + 19 * 4'000'000);

  config.prefix_cache = config.speculation = true;
  for (int i = 0; i < 2; ++i) config.nodes[i].memory_bytes = bare.workers[i].planned_bytes;
  const Plan tight = Must(SoundPlan(model, config));
  EXPECT_EQ(tight.snapshots, 0);
  EXPECT_EQ(tight.max_sequences, bare.max_sequences);
}

TEST(Planner, ANodesWorkersShareItsDiskCacheAndHoldItsBuffers) {
  const Model model = Kimi(6, 8);
  ClusterConfig config = Nodes({100, 100});
  config.nodes[0].workers = 2;
  const Plan without = Must(SoundPlan(model, config));
  EXPECT_EQ(without.workers[0].spec.disk_cache.folder, "");
  config.cache_dir = "/prompts";
  config.cache_disk_bytes = 8 * kGB;
  const std::vector<PlannedWorker> workers = Must(SoundPlan(model, config)).workers;
  EXPECT_EQ(workers[2].spec.disk_cache.folder, "/prompts");
  EXPECT_NEAR(workers[0].spec.disk_cache.bytes + workers[1].spec.disk_cache.bytes, 8 * kGB - 1, 1);
  EXPECT_EQ(workers[2].spec.disk_cache.bytes, 8 * kGB);
  EXPECT_GT(workers[0].planned_bytes, without.workers[0].planned_bytes + (64 << 20));
}

TEST(Planner, TheDraftModelComesOutOfTheLocalNodesMemory) {
  const Model model = Kimi(12, 64);
  Model small = Kimi(1);
  ClusterConfig config{.draft_model = "small", .nodes = {{.memory_bytes = 28 * kGB}}};
  const DraftPlan draft = Must(PlanDraft(small, model, config, FourCoresOfTwoThreads()));
  EXPECT_EQ(draft.plan.context, model.context);
  EXPECT_GT(draft.Bytes(), 3 * kGB);

  const std::vector<NodeResources> resources = Must(SurveyNodes(config, FourCoresOfTwoThreads()));
  config.nodes[0].memory_bytes = 21 * kGB;
  const Plan plan = Must(MakePlanBeside(draft, model, config, resources, {}));
  EXPECT_EQ(plan.draft_bytes, draft.Bytes());
  EXPECT_LE(plan.workers[0].planned_bytes + plan.draft_bytes, 21 * kGB);
  EXPECT_LT(plan.context, Must(SoundPlan(model, config)).context);
  config.nodes[0].memory_bytes = 17 * kGB;
  EXPECT_THAT(MakePlanBeside(draft, model, config, resources, {}), FailsWith("The draft_model takes another"));

  --small.vocabulary;
  EXPECT_THAT(PlanDraft(small, model, config, FourCoresOfTwoThreads()),
              FailsWith("draft_model: small has a vocabulary of 163839 tokens, and the model has 163840"));
}

TEST(Resources, LocalNodesShareWhatTheOthersLeave) {
  const ClusterConfig config{
      .nodes = {{.name = "a", .memory_bytes = 30 * kGB, .cpus = {0, 4}}, {.name = "b", .workers = 2}, {.name = "c"}}};
  const std::vector<NodeResources> resources = Must(SurveyNodes(config, FourCoresOfTwoThreads()));
  const auto has = [](int64_t gigabytes, int cores) {
    return AllOf(testing::Field(&NodeResources::memory_bytes, gigabytes * kGB),
                 testing::Field(&NodeResources::cores, cores));
  };
  EXPECT_THAT(resources, ElementsAre(has(30, 1), has(20, 2), has(10, 1)));
  EXPECT_THAT(SurveyNodes({.nodes = {{.cpus = {8}}}}, FourCoresOfTwoThreads()), FailsWith("CPU 8"));
  EXPECT_THAT(SurveyNodes({.nodes = {{.host = "far"}}}, FourCoresOfTwoThreads()), FailsWith("give it a `memory`"));
}

TEST(Resources, WorkersGetWholeCoresOfTheirOwnWhereThereAreEnough) {
  const Model model = Kimi(6, 8);
  const auto cpus = [&](const NodeConfig& node) {
    const ClusterConfig config{.nodes = {node}};
    return AssignCpus(config, Must(SoundPlan(model, config)), FourCoresOfTwoThreads());
  };
  using Cpus = std::vector<std::vector<int>>;
  EXPECT_EQ(cpus({.workers = 2}), (Cpus{{0, 1, 4, 5}, {2, 3, 6, 7}}));
  EXPECT_EQ(cpus({.workers = 2, .cpus = {1, 3}}), (Cpus{{1}, {3}}));
  EXPECT_EQ(cpus({.workers = 2, .threads = 2, .cpus = {1, 3}}), (Cpus{{1, 3}, {1, 3}}));
}

TEST(Resources, StatedMemoryMustExistToBeUsed) {
  const ClusterConfig config{.nodes = {{.memory_bytes = 512 * kGB}}};
  EXPECT_THAT(CheckFitsMachine(config, Must(SoundPlan(Kimi(), config)), FourCoresOfTwoThreads()),
              FailsWith("on this machine, which has 64.0 GB"));
}

TEST(GpuPlanner, HalfOfKimiNeedsNoMoreThanSixteenGigabytes) {
  ClusterConfig config = Nodes({192, 192});
  config.context = 131072;
  for (NodeConfig& node : config.nodes) node.gpu_memory_bytes = 16 * kGB;
  const Plan plan = Must(GpuPlan(Kimi(), config));
  EXPECT_EQ(plan.chunk_tokens, 4096);
  for (const PlannedWorker& worker : plan.workers) {
    EXPECT_EQ(worker.spec.device, DeviceKind::kCuda);
    EXPECT_LE(worker.gpu_bytes, 16 * kGB);
    EXPECT_GT(worker.gpu_bytes,
              worker.cache_bytes + worker.weight_bytes - StageCost(Kimi(), worker.spec.layers).expert_bytes);
  }
}

TEST(GpuPlanner, ExpertsTakeWhatDenseWeightsAndCacheLeave) {
  const auto expert_layers = [](int64_t gigabytes, bool gpu_experts = true) {
    const ClusterConfig config{.context = 8192, .nodes = {{.gpu_experts = gpu_experts}}};
    const PlannedWorker worker = Must(GpuPlan(Kimi(7), config, {gigabytes})).workers[0];
    EXPECT_LE(worker.gpu_bytes, gigabytes * kGB);
    return worker.spec.gpu.expert_layers;
  };
  EXPECT_EQ(expert_layers(80), 6);
  EXPECT_EQ(expert_layers(24), 2);  // A layer's experts take 5.5 GB, and everything else 8 GB.
  EXPECT_EQ(expert_layers(80, false), 0);
}

TEST(GpuPlanner, AutoFallsBackToTheCpuAndCudaIsRefused) {
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {}, {48})).workers[0].spec.device, DeviceKind::kCpu);
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {.nodes = {{.gpus = {0}}}}, {48})).workers[0].spec.device, DeviceKind::kCuda);
  for (const std::vector<int64_t>& gpus : {std::vector<int64_t>{}, {2}}) {
    EXPECT_EQ(Must(GpuPlan(Kimi(7), {}, gpus)).workers[0].spec.device, DeviceKind::kCpu);
    EXPECT_THAT(GpuPlan(Kimi(7), {.nodes = {{.device = DeviceKind::kCuda}}}, gpus),
                FailsWith(gpus.empty() ? "there is no GPU, or use `device: cpu`" : "does not fit in GPU memory"));
  }
  EXPECT_THAT(GpuPlan(Kimi(7), {.nodes = {{.gpus = {1}}}}, {80}), FailsWith("GPU 1, which is absent"));
  EXPECT_THAT(GpuPlan(Kimi(7), {.nodes = {{.workers = 1, .gpus = {0, 1}}}}, {80, 80}), FailsWith("`workers: 2`"));
  ClusterConfig far = Nodes({192});
  far.nodes[0].device = DeviceKind::kCuda;
  EXPECT_THAT(GpuPlan(Kimi(7), far), FailsWith("give it a `gpu_memory`"));
}

TEST(GpuPlanner, NcclIsAskedForTakesMemoryAndNeedsAGpuForEachWorker) {
  ClusterConfig config{.context = 8192, .nodes = {{.gpu_experts = false}}};
  const Plan plain = Must(GpuPlan(Kimi(8), config, {80, 80}));
  config.gpu_link = GpuLink::kNccl;
  const Plan direct = Must(GpuPlan(Kimi(8), config, {80, 80}));
  for (const int stage : {0, 1}) {
    EXPECT_FALSE(plain.workers.at(stage).spec.nccl);
    EXPECT_TRUE(direct.workers.at(stage).spec.nccl);
    EXPECT_GT(direct.workers[stage].gpu_bytes - plain.workers[stage].gpu_bytes,
              (512 << 20) + int64_t{sizeof(float)} * direct.chunk_tokens * Kimi(8).hidden - 1);
  }
  EXPECT_THAT(GpuPlan(Kimi(7), config), FailsWith("`gpu_link: nccl` needs GPU workers"));
  config.nodes[0].workers = 2;
  EXPECT_THAT(GpuPlan(Kimi(8), config, {80}), FailsWith("share GPU 0, which NCCL does not allow"));
}

TEST(GpuPlanner, ANodeHasAWorkerForEachGpuUnlessItSaysOtherwise) {
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {}, {80, 80, 80})).StageCount(), 3);
  EXPECT_EQ(Must(GpuPlan(Kimi(2), {}, {80, 80, 80})).StageCount(), 2);
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {.nodes = {{.gpus = {0, 2}}}}, {80, 80, 80})).workers.at(1).spec.gpu.index, 2);
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {.nodes = {{.workers = 1}}}, {80, 80, 80})).StageCount(), 1);
  EXPECT_EQ(Must(GpuPlan(Kimi(7), {}, {1, 1})).workers.size(), 1);  // That one worker is on the CPU.
}

TEST(GpuPlanner, WorkersTakeGpusInTurnAndMixWithCpus) {
  const Plan plan = Must(GpuPlan(Kimi(8),
                                 {.context = 8192,
                                  .nodes = {{.name = "a", .workers = 3, .memory_bytes = 99 * kGB},
                                            {.name = "b", .memory_bytes = 99 * kGB, .device = DeviceKind::kCpu}}},
                                 {80, 80}));
  const auto on = [](int index, int64_t gigabytes) {
    return testing::Field(
        &PlannedWorker::spec,
        testing::Field(&StageSpec::gpu, testing::FieldsAre(index, gigabytes * kGB - kGpuContextBytes, testing::_)));
  };
  EXPECT_THAT(plan.workers, ElementsAre(on(0, 40), on(1, 80), on(0, 40), testing::Field(&PlannedWorker::gpu_bytes, 0)));
  EXPECT_EQ(plan.workers.back().spec.layers.size(), 1);
  EXPECT_EQ(plan.chunk_tokens, 512);
}

// A search that assumes monotonic costs gives a CPU worker three layers, which is 15% slower.
TEST(GpuPlanner, FindsTheFastestSplitAroundUnequalGpus) {
  ClusterConfig config = Nodes({28, 55, 17});
  config.context = 8192;
  config.nodes[0].workers = config.nodes[2].workers = 2;
  config.nodes[0].threads = 29;
  config.nodes[1] = {.name = "gpus", .memory_bytes = 55 * kGB};
  config.nodes[2].threads = 26;
  EXPECT_THAT(LayerCounts(Must(GpuPlan(WithDeltaLayers(Kimi(28, 32)), config, {27, 9}))),
              ElementsAre(2, 2, 10, 10, 2, 2));
}

TEST(GpuPlanner, CountsNoRamForWhatTheGpuHolds) {
  const Model model = Kimi(6, 384);
  ClusterConfig config{.context = 4096};
  config.nodes[0].memory_bytes = 6 * kGB;
  const PlannedWorker whole = Must(GpuPlan(model, config, {80})).workers.at(0);
  EXPECT_EQ(whole.weight_bytes - whole.released_bytes, EmbeddingCost(model).bytes);
  EXPECT_LE(whole.planned_bytes, 6 * kGB);

  config.nodes[0].gpu_experts = false;
  EXPECT_FALSE(GpuPlan(model, config, {80}).ok());
  config.nodes[0].memory_bytes = 60 * kGB;
  const PlannedWorker hybrid = Must(GpuPlan(model, config, {80})).workers.at(0);
  EXPECT_EQ(whole.released_bytes - hybrid.released_bytes, StageCost(model, {0, 6}).expert_bytes);
}

}  // namespace
}  // namespace caravan::test
