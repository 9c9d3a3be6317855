// Tests how a change to a running cluster is planned.

#include <random>

#include "tests/coordinator/plan_support.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace config;
using namespace model;
using namespace plan;

using ::testing::ElementsAre;
using ::testing::HasSubstr;

ClusterConfig Without(ClusterConfig config, std::string_view node) {
  std::erase_if(config.nodes, [&](const NodeConfig& other) { return other.name == node; });
  return config;
}

// Returns the names of each stage's workers, such as "n0-0 n1-0".
std::vector<std::string> Groups(const Plan& plan) {
  std::vector<std::string> groups(plan.StageCount());
  for (const PlannedWorker& worker : plan.workers)
    groups[worker.stage] += (worker.spec.share.member == 0 ? "" : " ") + worker.name;
  return groups;
}

int LayersNewToTheirNode(const Plan& before, const Plan& after) {
  int count = 0;
  for (const PlannedWorker& worker : after.workers) {
    for (int layer = worker.spec.layers.begin; layer < worker.spec.layers.end; ++layer) {
      count += std::ranges::none_of(before.workers, [&](const PlannedWorker& old) {
        return old.node == worker.node && old.spec.layers.begin <= layer && layer < old.spec.layers.end;
      });
    }
  }
  return count;
}

void ExpectSameLayers(const Plan& a, const Plan& b) {
  ASSERT_EQ(Groups(a), Groups(b));
  EXPECT_EQ(LayerCounts(a), LayerCounts(b));
  EXPECT_EQ(a.pages, b.pages);
  EXPECT_EQ(a.snapshots, b.snapshots);
  for (size_t i = 0; i < a.workers.size(); ++i) EXPECT_EQ(a.workers[i].spec.share, b.workers[i].spec.share);
}

TEST(Replan, MovesLessThanAFreshPlanAndStaysNearlyEven) {
  const Model model = Kimi(61, 32);
  ClusterConfig config = Nodes({64, 64, 64, 64, 64, 64});
  config.context = 8192;
  const Plan before = Must(SoundPlan(model, Without(config, "n5")));
  const Plan fresh = Must(SoundPlan(model, config));
  const Plan after = Must(SoundChange(model, config, before));
  EXPECT_LT(LayersNewToTheirNode(before, after), LayersNewToTheirNode(before, fresh));
  EXPECT_LE(std::ranges::max(LayerCounts(after)), std::ranges::max(LayerCounts(fresh)) + 1);
  EXPECT_EQ(after.pages, before.pages);
}

TEST(Replan, GivesUpCacheButNeverContextToDrainANode) {
  const Model model = Kimi();
  const ClusterConfig config = Nodes({192, 192, 192});
  const Plan three = Must(SoundPlan(model, config));
  const Plan two = Must(SoundChange(model, Without(config, "n1"), three));
  EXPECT_LT(two.pages, three.pages);
  EXPECT_EQ(Must(SoundChange(model, config, two)).pages, three.pages);

  const StatusOr<Plan> one = SoundChange(model, Without(Without(config, "n1"), "n2"), two);
  EXPECT_EQ(one.status().code(), StatusCode::kResourceExhausted);
  EXPECT_THAT(std::string(Message(one.status())), HasSubstr("short"));
}

TEST(Replan, LeavesWholeGroupsAlone) {
  const Model model = Kimi(12, 16);
  ClusterConfig config = Nodes({64, 64, 64, 32});
  config.context = 8192;
  config.workers_per_stage = 2;
  const Plan four = Must(SoundPlan(model, config));
  const Plan three = Must(SoundChange(model, Without(config, "n0"), four));
  EXPECT_THAT(Groups(three), ElementsAre("n1-0", "n2-0 n3-0"));
  EXPECT_EQ(three.workers.back().spec.share, four.workers.back().spec.share);
  EXPECT_EQ(Groups(Must(SoundChange(model, config, three))), Groups(four));
  EXPECT_THAT(Groups(Must(SoundChange(model, Without(Without(config, "n0"), "n3"), three))), ElementsAre("n1-0 n2-0"));
}

TEST(Replan, LetsTheLastMemberOfAGroupServeAlone) {
  const Model model = Kimi(4, 16);
  ClusterConfig config = Nodes({64, 64});
  config.workers_per_stage = 2;
  const Plan both = Must(SoundPlan(model, config));
  EXPECT_THAT(Groups(Must(SoundChange(model, Without(config, "n0"), both))), ElementsAre("n1-0"));
}

TEST(Replan, RefusesToDrainANodeWhoseLayersNobodyElseMayTake) {
  const Model model = Kimi(4, 16);
  ClusterConfig config = Nodes({64, 64});
  config.nodes[0].layers = {0, 2};
  const StatusOr<Plan> plan = SoundChange(model, Without(config, "n1"), Must(SoundPlan(model, config)));
  EXPECT_THAT(std::string(Message(plan.status())), HasSubstr("no node holds layers 2-3"));
}

TEST(Replan, ChangesNothingWhenAskedTwice) {
  const Model model = WithDeltaLayers(Kimi(16, 8));
  std::mt19937 random(7);
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    ClusterConfig config = Nodes({24, 32, 48, 24});
    config.context = 4096;
    config.workers_per_stage = 1 + trial % 2;
    const Plan first = Must(SoundPlan(model, config));
    ExpectSameLayers(Must(SoundChange(model, config, first)), first);

    config.nodes[random() % 4].workers = 2;
    config = Without(config, config.nodes[random() % 4].name);
    const Plan second = Must(SoundChange(model, config, first));
    ExpectSameLayers(Must(SoundChange(model, config, second)), second);
  }
}

}  // namespace
}  // namespace caravan::test
