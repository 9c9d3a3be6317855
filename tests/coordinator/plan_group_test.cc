// Tests how groups are planned: with a configured size, from NUMA nodes, and from the link speed.

#include <numeric>
#include <random>

#include "coordinator/config/cluster_file.h"
#include "coordinator/config/resources.h"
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

ClusterConfig Grouped(const std::vector<int64_t>& gigabytes, int size) {
  ClusterConfig config = Nodes(gigabytes);
  config.workers_per_stage = size;
  return config;
}

std::vector<int> GroupSizes(const Plan& plan) {
  std::vector<int> sizes(plan.StageCount());
  for (const PlannedWorker& worker : plan.workers) ++sizes[worker.stage];
  return sizes;
}

double Fraction(const Plan& plan, int worker) { return FractionOf(plan.workers.at(worker).spec.share); }

TEST(Groups, FourNodesAreTwoStagesOfTwo) {
  const Model model = Kimi();
  const Plan plan = Must(SoundPlan(model, Must(ReadClusterFile(SourcePath("configs/kimi-k2.6-344gb-4x128.yaml")))));
  EXPECT_THAT(GroupSizes(plan), ElementsAre(2, 2));
  EXPECT_EQ(plan.context, 262144);
  EXPECT_EQ(plan.workers[2].experts, (ExpertRange{0, 192}));
  EXPECT_EQ(plan.workers[3].experts, (ExpertRange{192, 384}));
  int64_t weight_bytes = 0;
  for (const PlannedWorker& worker : plan.workers) weight_bytes += worker.weight_bytes;
  EXPECT_NEAR(weight_bytes, StageCost(model, {0, 61}).bytes + 2 * kGB, 2 * kGB);  // Both hold some matrices.
}

TEST(Groups, TheLastTakesTheWorkersThatAreLeft) {
  ClusterConfig config = Grouped({100, 100}, 2);
  config.nodes[0].workers = 3;
  config.nodes[1].workers = 2;
  EXPECT_THAT(GroupSizes(Must(SoundPlan(Kimi(8, 16), config))), ElementsAre(2, 2, 1));
  config.nodes[0].layers = {0, 4};
  EXPECT_THAT(SoundPlan(Kimi(8, 16), config), FailsWith("node 'n0' has `layers`, but only some of its workers"));
  config.workers_per_stage = 6;
  EXPECT_THAT(SoundPlan(Kimi(8, 16), config), FailsWith("workers_per_stage is 6, but the cluster has 5 worker(s)"));
}

TEST(Groups, MembersAgreeOnTheirLayers) {
  ClusterConfig config = Grouped({100, 100, 100, 100}, 2);
  config.nodes[1].layers = {0, 2};
  EXPECT_THAT(LayerCounts(Must(SoundPlan(Kimi(8, 16), config))), ElementsAre(2, 6));
  config.nodes[0].layers = {0, 3};
  EXPECT_THAT(SoundPlan(Kimi(8, 16), config), FailsWith("node 'n1' has `layers: 0-1`, but shares its stage"));
}

TEST(Groups, ALayerNeedNotFitOneWorker) {
  const Model model = Kimi(2, 896);  // One of its layers takes 13 GB.
  ClusterConfig config = Nodes({10, 10});
  EXPECT_THAT(SoundPlan(model, config), FailsWith("set `workers_per_stage: 2`"));
  for (const int size : {2, kMeasureLinks}) {
    config.workers_per_stage = size;
    EXPECT_THAT(GroupSizes(Must(SoundPlan(model, config))), ElementsAre(2));
  }
}

TEST(Groups, AMemberHasRoomForTheHugePagesAroundItsSlices) {
  Model model = Kimi(3, 16);
  const auto planned = [&](int64_t gap) {
    int64_t offset = 0;
    ForEachWeight(model, {0, 3}, [&](const Weight& weight, const WeightUse&) {
      const_cast<Weight&>(weight).values.offset = std::exchange(offset, offset + weight.values.bytes + gap);
    });
    return Must(SoundPlan(model, Grouped({100, 100}, 2))).workers[0].planned_bytes;
  };
  EXPECT_GT(planned(4 << 20),
            planned(0) + 3 * 64 * 2'000'000);  // Each head's matrix then takes a huge page of its own.
}

TEST(Groups, PartsFollowSpeedUntilMemoryIsFull) {
  const Model model = Kimi();
  ClusterConfig config = Grouped({512, 512}, 2);
  config.context = 131072;
  config.nodes[0].bytes_per_second = 100 * kGB;
  config.nodes[1].bytes_per_second = 300 * kGB;
  EXPECT_NEAR(Fraction(Must(SoundPlan(model, config)), 1), 0.75, 0.02);

  config.nodes[1].memory_bytes = 128 * kGB;
  const Plan plan = Must(SoundPlan(model, config));
  EXPECT_EQ(plan.chunk_tokens, 512);
  EXPECT_GT(plan.workers[1].planned_bytes, 122 * kGB);
}

TEST(Groups, PartsAllowForWhatEveryMemberHoldsWhole) {
  ClusterConfig config = Grouped({320, 72}, 2);
  config.context = 262144;  // Both members hold all 18 GB of its KV cache.
  EXPECT_LT(Fraction(Must(SoundPlan(Kimi(), config)), 1), 0.16);
}

TEST(Groups, AGpuTakesMoreThanACpuAsFarAsItHasRoom) {
  const auto plan = [](int64_t gpu_gigabytes) {
    return Must(GpuPlan(Kimi(8, 8),
                        {.context = 8192,
                         .workers_per_stage = 2,
                         .nodes = {{.name = "a", .memory_bytes = 99 * kGB, .device = DeviceKind::kCuda},
                                   {.name = "b", .memory_bytes = 99 * kGB, .device = DeviceKind::kCpu}}},
                        {gpu_gigabytes}));
  };
  EXPECT_GT(Fraction(plan(80), 0), 0.9);
  const Plan cramped = plan(3);
  EXPECT_EQ(cramped.workers[0].spec.device, DeviceKind::kCuda);
  EXPECT_FALSE(cramped.workers[1].spec.share.balance_shared_expert);
  EXPECT_LE(cramped.workers[0].gpu_bytes, 3 * kGB);
  EXPECT_LT(Fraction(cramped, 0), 0.5);
}

TEST(Groups, AGpuIsAMemberOnlyIfTheDeviceAndTheSizeAreBothStated) {
  const auto plan = [](int size, const NodeConfig& node) {
    return GpuPlan(Kimi(8, 8), {.context = 8192, .workers_per_stage = size, .nodes = {node}}, {80, 80});
  };
  const NodeConfig any{.memory_bytes = 99 * kGB};
  NodeConfig cuda = any;
  cuda.device = DeviceKind::kCuda;
  for (const NodeConfig& node : {any, cuda}) {
    const Plan chosen = Must(plan(kMeasureLinks, node));
    EXPECT_THAT(GroupSizes(chosen), ElementsAre(1, 1));
    EXPECT_EQ(chosen.workers[0].spec.device, DeviceKind::kCuda);
  }
  EXPECT_THAT(plan(2, any), FailsWith("`device: cuda`"));
  EXPECT_EQ(Must(plan(2, {.workers = 2, .memory_bytes = 99 * kGB})).workers[0].spec.device, DeviceKind::kCpu);
  const Plan asked = Must(plan(2, cuda));
  EXPECT_THAT(GroupSizes(asked), ElementsAre(2));
  EXPECT_EQ(asked.workers[0].spec.device, DeviceKind::kCuda);
}

TEST(Groups, AutoGroupsOnlyOverLinksThatPay) {
  const Model model = Kimi(12, 64);
  ClusterConfig config = Grouped({100, 100, 100, 100}, kMeasureLinks);
  const auto with = [&](const LinkSpeed& links) {
    return Must(SoundPlan(model, config, FourCoresOfTwoThreads(), links));
  };
  const Plan fast = with({5e-6, 12e9});
  EXPECT_THAT(GroupSizes(fast), ElementsAre(4));
  EXPECT_TRUE(fast.workers[0].spec.share.shard_all);
  EXPECT_THAT(GroupSizes(with({2e-3, 1e8})), ElementsAre(1, 1, 1, 1));
  config.workers_per_stage = 4;
  EXPECT_EQ(with({2e-3, 1e8}).workers[0].spec.share, fast.workers[0].spec.share);
}

TEST(Groups, FastNodesReadNarrowMatricesTwiceToSpareTheNetwork) {
  ClusterConfig config = Grouped({100, 100}, 2);
  for (NodeConfig& node : config.nodes) node.bytes_per_second = 1000 * kGB;
  EXPECT_FALSE(Must(SoundPlan(Kimi(12, 64), config)).workers[0].spec.share.shard_all);
}

TEST(Groups, AnyClusterGetsASoundPlanOrTheShortfall) {
  const Model model = WithDeltaLayers(Kimi(8, 32));
  std::mt19937 random(3);
  int fitted = 0;
  for (int trial = 0; trial < 24; ++trial) {
    std::vector<int64_t> gigabytes(2 + random() % 3);
    std::ranges::generate(gigabytes, [&] { return 1 + random() % 7; });
    ClusterConfig config = Grouped(gigabytes, 2 + static_cast<int>(random() % (gigabytes.size() - 1)));
    for (NodeConfig& node : config.nodes) {
      node.workers = 1 + static_cast<int>(random() % 2);
      node.threads = 1 + static_cast<int>(random() % 16);
    }
    const StatusOr<Plan> plan = SoundPlan(model, config);
    if (!plan.ok()) {
      EXPECT_THAT(plan, FailsWith("B short")) << trial;
    }
    fitted += plan.ok() ? 1 : 0;
  }
  EXPECT_GT(fitted, 4);
  EXPECT_LT(fitted, 22);
}

// Returns a machine that may use the first `cpus` CPUs of a synthetic topology.
Machine Synthetic(const std::string& description, int cpus) {
  std::vector<int> allowed(cpus);
  std::iota(allowed.begin(), allowed.end(), 0);
  const Topology topology = ReadTopology(allowed, description);
  return {topology.memory_bytes, topology.memory_bytes, topology.cores, static_cast<int>(topology.cores.size()),
          topology.numa_nodes};
}

constexpr const char* kTwoSockets = "pack:2 [numa(memory=32000000000)] core:4 pu:1";

TEST(NumaPlanner, EachSocketIsAMemberOnItsOwnCores) {
  const Machine machine = Synthetic(kTwoSockets, 8);
  const Plan plan = Must(SoundPlan(Kimi(6, 16), {}, machine));
  EXPECT_THAT(GroupSizes(plan), ElementsAre(2));
  EXPECT_THAT(plan.workers[1].spec.share.parts, ElementsAre(1, 1));
  EXPECT_TRUE(plan.workers[1].spec.share.balance_shared_expert);
  EXPECT_EQ(plan.workers[1].spec.numa_node, 1);
  EXPECT_EQ(plan.workers[1].spec.threads, 4);
  EXPECT_THAT(AssignCpus({}, plan, machine), ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(4, 5, 6, 7)));
}

TEST(NumaPlanner, StatedWorkersAreStagesBoundToTheirSocketsIfTheyCan) {
  const auto homes = [](int workers) {
    const Plan plan = Must(SoundPlan(Kimi(6, 16), {.nodes = {{.workers = workers}}}, Synthetic(kTwoSockets, 8)));
    EXPECT_EQ(plan.StageCount(), workers);
    std::vector<int> nodes;
    for (const PlannedWorker& worker : plan.workers) nodes.push_back(worker.spec.numa_node.value_or(-1));
    return nodes;
  };
  EXPECT_THAT(homes(1), ElementsAre(-1));
  EXPECT_THAT(homes(3), ElementsAre(-1, -1, -1));
  EXPECT_THAT(homes(4), ElementsAre(0, 0, 1, 1));
}

TEST(NumaPlanner, RespectsAffinityCpusAndQuota) {
  const Model model = Kimi(6, 16);
  EXPECT_EQ(Must(SoundPlan(model, {}, Synthetic(kTwoSockets, 4))).workers.size(), 1);
  EXPECT_NEAR(Fraction(Must(SoundPlan(model, {}, Synthetic(kTwoSockets, 6))), 0), 2.0 / 3, 0.02);

  Machine machine = Synthetic(kTwoSockets, 8);
  const ClusterConfig some{.nodes = {{.cpus = {3, 4}}}};
  EXPECT_THAT(AssignCpus(some, Must(SoundPlan(model, some, machine)), machine),
              ElementsAre(ElementsAre(3), ElementsAre(4)));
  machine.usable_cores = 4;
  EXPECT_EQ(Must(SoundPlan(model, {}, machine)).workers.at(1).spec.threads, 2);
  machine.usable_cores = 1;
  EXPECT_EQ(Must(SoundPlan(model, {}, machine)).workers.size(), 1);
}

TEST(NumaPlanner, ASocketWithLessMemoryTakesLess) {
  Machine machine = Synthetic(kTwoSockets, 8);
  machine.numa_nodes[0].memory_bytes = 56 * kGB;
  machine.numa_nodes[1].memory_bytes = 8 * kGB;
  EXPECT_THAT(Must(SoundPlan(Kimi(6), {.context = 8192, .cache_tokens = 8192}, machine)).workers[1].planned_bytes,
              AllOf(::testing::Le(8 * kGB), ::testing::Gt(7 * kGB)));
}

TEST(NumaPlanner, MemoryAloneGetsNoWorkerAndManyNodesFormSeveralGroups) {
  const auto sizes = [](const char* description, int cpus) {
    return GroupSizes(Must(SoundPlan(Kimi(6, 16), {}, Synthetic(description, cpus))));
  };
  EXPECT_THAT(sizes("[numa(memory=64000000000)] pack:2 [numa(memory=8000000000)] core:2 pu:1", 4), ElementsAre(2));
  EXPECT_THAT(sizes("pack:2 group:6 [numa(memory=8000000000)] core:2 pu:1", 24), ElementsAre(6, 6));
}

}  // namespace
}  // namespace caravan::test
