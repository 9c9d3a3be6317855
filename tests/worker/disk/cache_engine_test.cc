#include "worker/disk/cache_engine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "kernels/cpu/device.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "worker/disk/entry_file.h"

namespace caravan {
namespace {

using namespace kernels;
using namespace proto;
using namespace worker;

namespace fs = std::filesystem;
using test::FailsWith;
using test::Must;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using enum CacheOrder::Action;
using enum CacheOrder::Part;

constexpr int kRows = 4;
constexpr int kWidth = 500;
constexpr int64_t kEntryBytes = 4096;  // the file size of a two-layer page, with its header

CacheOrder Page(CacheOrder::Action action, int id, uint8_t key, uint64_t stamp = 1) {
  return {.action = action, .id = id, .key = {key}, .stamp = stamp};
}

// A worker with the spec's layers of a four-layer model, whose cache is filled with consecutive numbers from `first`.
// Layer 2 has state slots, and the others have pages. All but layer 0 have routed experts.
struct TestWorker {
  TestWorker(const StageSpec& spec, float first, uint64_t fingerprint = 1, const std::vector<fs::path>& files = {}) {
    std::iota(memory.begin(), memory.end(), first);
    CacheStorage storage;
    for (int layer = spec.layers.begin; layer < spec.layers.end; ++layer) {
      (layer == 2 ? storage.slots : storage.pages).push_back(Layer(layer));
      (layer == 2 ? storage.slot_layers : storage.page_layers).push_back(layer);
      if (layer > 0) ++storage.routed_layers;
    }
    engine = Must(CacheEngine::Open(*device, storage, spec, fingerprint, files));
  }

  Rows Layer(int64_t index) { return {memory.data() + index * kRows * kWidth, kRows, kWidth, kWidth}; }
  std::vector<float> Row(int layer, int row) { return {Layer(layer)[row], Layer(layer)[row + 1]}; }
  std::vector<int> Missed(const std::vector<CacheOrder>& orders) const { return Must(engine->CarryOut(orders)); }

  std::vector<float> memory = std::vector<float>(size_t{4} * kRows * kWidth);
  std::unique_ptr<Device> device = Must(MakeCpuDevice(1));
  std::unique_ptr<CacheEngine> engine;
};

class DiskCache : public testing::Test {
 protected:
  std::vector<fs::path> Files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(root_.path())) {
      const fs::path name = entry.path().filename();
      if (entry.is_regular_file() && name != "lock" && name != "layout") files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
  }

  StageSpec WithLayers(int begin, int end) const {
    StageSpec spec = spec_;
    spec.layers = {begin, end};
    spec.disk_cache.bytes *= 10;
    return spec;
  }

  test::TempDir root_;
  StageSpec spec_{.layers = {0, 3}, .pages = kRows, .slots = kRows, .disk_cache = {root_ / "cache", 3 * kEntryBytes}};
};

TEST(CacheEngine, CopiesEveryLayerInOrderAndMissesWithoutADisk) {
  const StageSpec spec{.layers = {0, 3}, .pages = kRows, .slots = kRows};
  TestWorker before(spec, 0);
  TestWorker worker(spec, 0);
  EXPECT_THAT(worker.Missed({{kCopy, kPage, 1, 0}, {kCopy, kPage, 2, 1}, {kCopy, kSlot, 0, 3}, Page(kLoad, 0, 1)}),
              ElementsAre(3));
  EXPECT_EQ(worker.Row(0, 2), before.Row(0, 0));
  EXPECT_EQ(worker.Row(1, 2), before.Row(1, 0));
  EXPECT_EQ(worker.Row(2, 0), before.Row(2, 3));
  EXPECT_EQ(worker.Row(2, 2), before.Row(2, 2));
  EXPECT_THAT(worker.engine->CarryOut(std::vector<CacheOrder>{{kCopy, kSlot, 0, kRows}}),
              FailsWith("slot 4 is not one of the 4"));
  EXPECT_THAT(worker.engine->CarryOut({{Page(kLoad, -1, 1)}}), FailsWith("page -1"));
}

TEST_F(DiskCache, AnEntryLoadsAtOnceAndAfterARestartWithItsStampOrAny) {
  TestWorker first(spec_, 0);
  EXPECT_THAT(first.Missed({Page(kSave, 1, 7), {kSave, kSlot, 2, 0, {8}, 1}, Page(kLoad, 3, 7)}), IsEmpty());
  EXPECT_EQ(first.Row(1, 3), first.Row(1, 1));
  first.engine.reset();

  TestWorker second(spec_, 1e6);
  EXPECT_THAT(second.Missed({Page(kFind, 0, 7),
                             Page(kFind, 0, 9),
                             Page(kLoad, 0, 7, 2),
                             Page(kLoad, 0, 7, 0),
                             {kLoad, kSlot, 0, 0, {8}, 1}}),
              ElementsAre(1, 2));
  EXPECT_EQ(second.engine->disk_use().held_bytes, 2 * kEntryBytes);
  EXPECT_EQ(second.engine->disk_use().read_bytes, 3 * kWidth * sizeof(float));
  EXPECT_EQ(second.Row(0, 0), first.Row(0, 1));
  EXPECT_EQ(second.Row(1, 0), first.Row(1, 1));
  EXPECT_EQ(second.Row(2, 0), first.Row(2, 2));
}

TEST_F(DiskCache, IsPrivateToItsUser) {
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
  const fs::path file = Files().at(0);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms::owner_all);

  fs::rename(file.parent_path(), root_ / "elsewhere");
  fs::create_directory_symlink(root_ / "elsewhere", file.parent_path());
  EXPECT_THAT(CacheEngine::Open(*Must(MakeCpuDevice(1)), {}, spec_, 1, {}), FailsWith("not a folder of this user's"));
}

TEST_F(DiskCache, AnotherKindOfWorkerMissesEvenIfGivenTheFile) {
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
  const std::vector<std::function<void(StageSpec&)>> changes{
      [](StageSpec& spec) { spec.layers.end = 4; },
      [](StageSpec& spec) {
        spec.share.parts = {1, 1};
      },
      [](StageSpec& spec) { spec.share.shard_all = false; },
      [](StageSpec& spec) { spec.share.balance_shared_expert = true; },
      [](StageSpec& spec) { spec.gpu.expert_layers = 1; },
      [](StageSpec& spec) { spec.kv_type = KvType::kBf16; },
      [](StageSpec& spec) { spec.precision = Precision::kFloat; },
      [](StageSpec& spec) { spec.dense_type = "q8_0"; },
      [](StageSpec& spec) { spec.device = DeviceKind::kCuda; }};
  for (const auto& change : changes) {
    StageSpec other = spec_;
    change(other);
    EXPECT_THAT(TestWorker(other, 0).Missed({Page(kLoad, 0, 1)}), SizeIs(1));
  }
  EXPECT_THAT(TestWorker(spec_, 0, 2).Missed({Page(kLoad, 0, 1)}), SizeIs(1));

  const fs::path file = Files().at(0);
  for (const auto& folder : fs::directory_iterator(spec_.disk_cache.folder)) {
    if (folder.path() != file.parent_path()) fs::copy(file, folder.path());
  }
  EXPECT_THAT(Files(), SizeIs(changes.size() + 2));
  EXPECT_THAT(TestWorker(spec_, 0, 2).Missed({Page(kFind, 0, 1), Page(kLoad, 0, 1)}), ElementsAre(1));
  EXPECT_THAT(TestWorker(spec_, 0).Missed({Page(kLoad, 0, 1)}), IsEmpty());
}

TEST_F(DiskCache, WeightsThatWereWrittenAgainMissWhateverTheirFingerprint) {
  const std::vector<fs::path> files{root_ / "weights", root_ / "later"};
  test::WriteFile(files[0], "x");
  const auto missed = [&](CacheOrder::Action action) {
    return TestWorker(spec_, 0, 1, files).Missed({Page(action, 0, 1)});
  };
  missed(kSave);
  EXPECT_THAT(missed(kLoad), IsEmpty());
  test::WriteFile(files[1], "x");
  EXPECT_THAT(missed(kLoad), IsEmpty());
  fs::last_write_time(files[0], fs::last_write_time(files[0]) + std::chrono::seconds(1));
  EXPECT_THAT(missed(kLoad), SizeIs(1));
}

TEST_F(DiskCache, AWorkerOfANewPlanTakesItsLayersFromTheEntriesOfAnEarlierOne) {
  const CacheOrder state{kStore, kSlot, 1, 0, {9}, 1};
  TestWorker first(WithLayers(0, 2), 0);
  TestWorker second(WithLayers(2, 4), 0);
  first.Missed({Page(kStore, 1, 7), Page(kStore, 1, 8), state});
  second.Missed({Page(kStore, 1, 7), Page(kStore, 1, 8, 2), state});

  TestWorker middle(WithLayers(1, 4), 1e6);
  EXPECT_THAT(middle.Missed({Page(kFind, 0, 7),
                             Page(kFind, 0, 8),
                             Page(kFind, 0, 8, 0),
                             Page(kLoad, 0, 6),
                             Page(kLoad, 0, 7),
                             {kLoad, kSlot, 0, 0, {9}, 1}}),
              ElementsAre(1, 3));
  for (const int layer : {1, 2, 3}) EXPECT_EQ(middle.Row(layer, 0), first.Row(layer, 1));

  // The damage is in a layer that it does not take.
  for (const fs::path& file : Files()) test::WriteFile(file, test::ReadFile(file).replace(80, 1, "?"));
  EXPECT_THAT(TestWorker(WithLayers(1, 2), 0).Missed({Page(kFind, 0, 7), Page(kLoad, 0, 7), Page(kFind, 0, 7)}),
              ElementsAre(1, 2));
  for (const fs::path& file : Files()) fs::remove(file);
  EXPECT_THAT(middle.Missed({Page(kFind, 0, 7)}), SizeIs(1));
}

TEST_F(DiskCache, AGpuTakesTheEntriesOfAnEarlierPlanOnlyIfBothHoldAllTheirExperts) {
  const auto on_gpu = [&](int begin, int end, int expert_layers) {
    StageSpec spec = WithLayers(begin, end);
    spec.device = DeviceKind::kCuda;
    spec.gpu.expert_layers = expert_layers;
    return spec;
  };
  TestWorker(on_gpu(0, 4, 3), 0).Missed({Page(kStore, 0, 1)});
  TestWorker(on_gpu(0, 4, 2), 0).Missed({Page(kStore, 0, 2)});
  const std::vector loads{Page(kLoad, 0, 1), Page(kLoad, 0, 2)};
  EXPECT_THAT(TestWorker(on_gpu(0, 1, 0), 0).Missed(loads), ElementsAre(1));
  EXPECT_THAT(TestWorker(on_gpu(1, 4, 3), 0).Missed(loads), ElementsAre(1));
  EXPECT_THAT(TestWorker(on_gpu(1, 4, 2), 0).Missed(loads), ElementsAre(0, 1));
}

TEST_F(DiskCache, AFolderWithADamagedLayoutServesOnlyItsOwnWorker) {
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
  const fs::path layout = Files().at(0).parent_path() / "layout";
  const std::string intact = test::ReadFile(layout);
  for (const std::string& text : {std::string(), intact + "3 page -1\n", std::string(intact).replace(28, 1, "2")}) {
    test::WriteFile(layout, text);
    EXPECT_THAT(TestWorker(WithLayers(0, 1), 0).Missed({Page(kLoad, 0, 1)}), SizeIs(1));
    EXPECT_THAT(TestWorker(spec_, 0).Missed({Page(kLoad, 0, 1)}), IsEmpty());
    EXPECT_THAT(TestWorker(WithLayers(0, 1), 0).Missed({Page(kLoad, 0, 1)}), IsEmpty());
  }
}

TEST_F(DiskCache, AFolderIsNamedAsVersion1NamedIt) {
  const TestWorker worker(spec_, 0);
  const std::string description = fmt::format(
      "isa {} checkpoint 1 of  layers 0-3 member 0 of 1 true false cache 1 precision 0 dense  device 0 2147483647",
      Must(cpu::ChooseIsa()).name);
  EXPECT_THAT(Must(EntryFolder::Open(spec_.disk_cache.folder, description)).Others(), IsEmpty());
}

// Entries outlive upgrades, so a change here needs a new version of their format.
TEST(CacheEngine, APageHoldsEachHeadsKeysAndThenItsValues) {
  constexpr int kDim = 32;
  const auto device = Must(MakeCpuDevice(1));
  const auto cache = Must(device->NewKvCache({KvType::kF32, 2, kDim, kDim}, 1));
  std::vector<float> vectors(size_t{6} * kDim);  // two keys, two values and room for two results
  std::iota(vectors.begin(), vectors.end(), 1.0F);
  const auto heads = [&](size_t first) { return Heads::Of({&vectors[first * kDim], 1, 2 * kDim}, 2); };
  const std::array<int32_t, 1> zero{};
  const SequenceRows second_token{0, 1, 1, zero};
  device->Begin({zero, {&second_token, 1}});
  device->StoreKv(heads(0), heads(2), *cache);
  for (int64_t run = 0; const int vector : {0, 2, 1, 3}) {
    EXPECT_EQ(cache->storage.data[(run++ * kPageTokens + 1) * kDim + 5], vector * kDim + 6);
  }
}

TEST_F(DiskCache, AnotherInstructionSetMisses) {
  const auto save_as_scalar = [&] {
    setenv("CARAVAN_ISA", "scalar", 1);
    TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
    _exit(0);
  };
  EXPECT_EXIT(save_as_scalar(), testing::ExitedWithCode(0), "");
  EXPECT_THAT(Files(), SizeIs(1));
  EXPECT_EQ(TestWorker(spec_, 0).Missed({Page(kLoad, 0, 1)}).empty(), Must(cpu::ChooseIsa()).name == "scalar");
}

TEST_F(DiskCache, ADamagedEntryIsAMissThatChangesNothingAndCanBeSavedAgain) {
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
  const fs::path file = Files().at(0);
  const std::string intact = test::ReadFile(file);
  std::vector<std::string> damaged{"", intact.substr(0, 40), intact.substr(0, intact.size() - 1)};
  for (const size_t at : {0, 8, 16, 24, 56, 64, 72, 80, 4079}) damaged.emplace_back(intact).at(at) ^= 1;
  for (const std::string& contents : damaged) {
    test::WriteFile(file, contents);
    TestWorker worker(spec_, 0);
    const std::vector<float> before = worker.memory;
    EXPECT_THAT(worker.Missed({Page(kLoad, 1, 1), Page(kFind, 0, 1), Page(kSave, 0, 1)}), ElementsAre(0, 1));
    EXPECT_EQ(worker.memory, before);
    worker.engine.reset();
    EXPECT_EQ(test::ReadFile(file), intact);
  }
}

TEST_F(DiskCache, EvictsTheLeastRecentlyUsedAcrossRestarts) {
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1), Page(kSave, 0, 2), Page(kSave, 0, 3), Page(kFind, 0, 1)});
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 4)});
  EXPECT_THAT(Files(), SizeIs(3));
  EXPECT_THAT(TestWorker(spec_, 0).Missed({Page(kLoad, 0, 1), Page(kLoad, 0, 2), Page(kLoad, 0, 3), Page(kLoad, 0, 4)}),
              ElementsAre(1));
  spec_.disk_cache.bytes = kEntryBytes - 1;
  TestWorker(spec_, 0).Missed({Page(kSave, 0, 5)});
  EXPECT_THAT(Files(), IsEmpty());
}

TEST_F(DiskCache, EvictsAnEarlierPlansEntriesButNotARunningWorkersOrUnknownFiles) {
  TestWorker(spec_, 0, 2).Missed({Page(kSave, 0, 1), Page(kSave, 0, 2)});
  const fs::path folder = Files().at(0).parent_path();
  test::WriteFile(folder / "notes", "mine");
  test::WriteFile(folder / "1.unfinished", "left by a crash");
  TestWorker(spec_, 0, 3).Missed({Page(kSave, 0, 1)});
  const TestWorker running(spec_, 0, 3);

  TestWorker(spec_, 0).Missed({Page(kSave, 0, 1), Page(kSave, 0, 2), Page(kSave, 0, 3)});
  EXPECT_THAT(Files(), SizeIs(5));
  EXPECT_TRUE(fs::exists(folder / "notes"));
  EXPECT_THAT(running.Missed({Page(kLoad, 0, 1)}), IsEmpty());
}

TEST_F(DiskCache, AFullDiskGivesAMessageThatNamesTheFileAndLeavesNoPart) {
  const auto save_under_a_limit = [&] {
    const rlimit limit{1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    TestWorker(spec_, 0).Missed({Page(kSave, 0, 1)});
    _exit(0);
  };
  EXPECT_EXIT(save_under_a_limit(), testing::ExitedWithCode(0), "cannot write .*/cache/prompts-.*/0100.*cache_disk");
  EXPECT_THAT(Files(), IsEmpty());
}

}  // namespace
}  // namespace caravan
