// The parts of the CUDA device that need no GPU.

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "kernels/cuda/footprint.h"
#include "kernels/cuda/format_table.h"
#include "kernels/cuda/queue/run_cache.h"
#include "kernels/cuda/queue/schedule.h"

namespace caravan::kernels::cuda {
namespace {

std::array<float, 256> memory;

Heads RandomHeads(std::mt19937& random) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  return {{&memory[below(96)], below(4), 1 + below(6), 24 + below(2)}, 1 + below(3), 6 + 2 * below(2)};
}

std::set<const float*> Floats(const Heads& heads) {
  std::set<const float*> floats;
  for (int head = 0; head < heads.count; ++head) {
    for (int i = 0; i < heads.first.count * heads.first.width; ++i) {
      floats.insert(heads[head][i / heads.first.width] + i % heads.first.width);
    }
  }
  return floats;
}

TEST(CudaSchedule, RegionsThatShareAFloatMeet) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const Heads a = RandomHeads(random);
    const Heads b = RandomHeads(random);
    const std::set<const float*> floats = Floats(a);
    if (std::ranges::any_of(Floats(b), [&](const float* f) { return floats.contains(f); })) {
      ASSERT_TRUE(Region(a).Overlaps(b)) << trial;
    }
  }
}

TEST(CudaSchedule, DifferentColumnsOfTheSameHeadsDoNotMeet) {
  const Heads heads = Heads::Of({memory.data(), 3, 32, 32}, 4);
  EXPECT_FALSE(Region(heads.Columns(0, 5)).Overlaps(heads.Columns(5, 3)));
}

TEST(CudaSchedule, LaunchesOverlapButNeverThoseThatConflict) {
  std::mt19937 random(2);
  int overlapped = 0;
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Access> launches(30);
    for (Access& access : launches) access = {{RandomHeads(random)}, {RandomHeads(random)}, random() % 2 == 0};
    std::vector<int> levels(launches.size(), -1);
    int level = -1;
    LaunchMode before = LaunchMode::kSerial;
    for (const auto [launch, mode] : Schedule(launches)) {
      ASSERT_FALSE(before == LaunchMode::kSerial && mode == LaunchMode::kConcurrent);
      before = mode;
      ++(mode == LaunchMode::kConcurrent ? overlapped : level);
      levels[launch] = level;
    }
    ASSERT_THAT(levels, testing::Each(testing::Ge(0)));
    for (size_t later = 0; later < launches.size(); ++later) {
      for (size_t earlier = 0; earlier < later; ++earlier) {
        ASSERT_TRUE(levels[earlier] < levels[later] || !launches[earlier].ConflictsWith(launches[later]));
      }
    }
  }
  EXPECT_GT(overlapped, 500);
}

TEST(CudaTiling, EveryByteHasAPlaceOfItsOwnAndWordsAreAligned) {
  for (const Format& format : AllFormats()) {
    SCOPED_TRACE(format.name);
    const Tiling& tiling = TilingOf(format);
    std::vector<int> uses(tiling.scale_plane);
    for (int unit = 0; unit < tiling.units; ++unit) {
      for (int offset = 0; offset < tiling.unit_bytes; ++offset) ++uses.at(tiling.Place(unit, offset));
      for (int offset = tiling.lead; offset + 4 <= tiling.unit_bytes; offset += 4)
        ASSERT_EQ(tiling.Place(unit, offset) % 4, 0);
    }
    EXPECT_THAT(uses, testing::Each(1));
    EXPECT_EQ(tiling.bytes % 16, 0);
  }
  EXPECT_EQ(PlacedBytes(*FindFormat("Q2_K"), 2048, 7168, Precision::kFast), 2048 * 28 * 84);
}

TEST(RunCache, NewRunsEvictNoRepeatedOneAndTheLeastRecentGoesFirst) {
  RunCache<int> cache(20);
  const auto repeat = [&](const std::string& run, int value) {
    ASSERT_EQ(cache.Find(run, 10), nullptr);
    *cache.Find(run, 10) = value;
  };
  repeat("a", 1);
  repeat("b", 2);
  for (int i = 0; i < 100; ++i) ASSERT_EQ(cache.Find(std::to_string(i), 10), nullptr);
  EXPECT_EQ(cache.Find("0", 10), nullptr);
  EXPECT_THAT(cache.Find("a", 10), testing::Pointee(1));
  repeat("c", 3);
  EXPECT_THAT(cache.Find("a", 10), testing::Pointee(1));
  EXPECT_EQ(cache.Find("b", 10), nullptr);

  cache.Find("longer than the limit", 50);
  EXPECT_NE(cache.Find("longer than the limit", 50), nullptr);
}

}  // namespace
}  // namespace caravan::kernels::cuda
