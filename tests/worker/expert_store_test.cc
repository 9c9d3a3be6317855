#include "worker/store/expert_store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/files/mapped_file.h"
#include "model/memory/expert_slots.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace worker;

namespace fs = std::filesystem;

constexpr int kExperts = 64;
constexpr LayerRange kLayers{0, 2};

std::vector<int> Series(int first, int count) {
  std::vector<int> experts(count);
  std::iota(experts.begin(), experts.end(), first);
  return experts;
}

// Two routed layers with experts of one size, which all lie after the other weights.
class ExpertStoreTest : public testing::Test {
 protected:
  static GgufContents Contents() {
    GgufContents contents = TinyGguf({.layers = 2, .dense_layers = 0, .experts = kExperts});
    for (TensorData& tensor : contents.tensors) {
      if (!tensor.name.ends_with("_exps.weight")) continue;
      tensor.type = "Q1_0";  // for a small file; the bytes are never multiplied
      tensor.bytes.resize(tensor.shape[0] * tensor.shape[1] * FindFormat(tensor.type)->RowBytes(tensor.shape[2]));
    }
    std::ranges::stable_partition(contents.tensors,
                                  [](const TensorData& t) { return !t.name.ends_with("_exps.weight"); });
    return contents;
  }

  void OpenWithSlots(int slots) {
    store_ = Must(ExpertStore::Open(checkpoint_, checkpoint_.model(), kLayers,
                                    slots * ExpertSlots(checkpoint_.model()).SlotBytes(0)));
  }

  std::span<const Mlp> ExpertsOf(int layer) const {
    return std::get<RoutedMlp>(checkpoint_.model().layers[layer].feed_forward).experts;
  }

  // Checks that each expert comes once and has its file's bytes. Returns them in the order in which they came.
  StatusOr<std::vector<int>> Visit(int layer, const std::vector<int>& wanted) {
    std::vector<int> came;
    RETURN_IF_ERROR(store_->SourceOf(ExpertsOf(layer))->Visit(wanted, [&](std::span<const Expert> experts) {
      for (const auto& [index, gate, up, down] : experts) {
        const Mlp& stored = ExpertsOf(layer)[index];
        for (const auto& [matrix, weight] : {std::pair(gate, stored.gate), {up, stored.up}, {down, stored.down}}) {
          EXPECT_EQ(std::memcmp(matrix.values, &bytes_[weight.values.offset], weight.values.bytes), 0) << index;
        }
        came.push_back(index);
      }
    }));
    EXPECT_TRUE(std::ranges::is_permutation(came, wanted));
    return came;
  }

  int64_t MissesOf(int layer, const std::vector<int>& wanted) {
    const int64_t before = store_->use().misses;
    EXPECT_OK(Visit(layer, wanted));
    return store_->use().misses - before;
  }

  void CutOffLastExpert() const { fs::resize_file(path_, ExpertsOf(1).back().down.values.offset + 100); }

  const TempDir folder_;
  const fs::path path_ = WriteGguf(folder_ / "model", Contents());
  const std::string bytes_ = ReadFile(path_);
  const Checkpoint checkpoint_ = Must(Checkpoint::Open(path_));
  std::unique_ptr<ExpertStore> store_;
};

TEST_F(ExpertStoreTest, AnyVisitsGetTheFilesBytesWithAnyNumberOfSlots) {
  std::mt19937 random(1);
  for (const int slots : {1, 2, 5, 40, 1000}) {
    OpenWithSlots(slots);
    int64_t asked = 0;
    for (int turn = 0; turn < 12; ++turn) {
      std::vector<int> wanted;
      std::ranges::sample(Series(0, kExperts), std::back_inserter(wanted), turn * turn % 41, random);
      ASSERT_OK(Visit(turn % 2, wanted));
      asked += std::ssize(wanted);
    }
    EXPECT_EQ(store_->use().hits + store_->use().misses, asked);
  }
}

TEST_F(ExpertStoreTest, AnExpertIsReadOnceWhileThereIsRoom) {
  OpenWithSlots(2 * kExperts);
  EXPECT_EQ(MissesOf(0, {60, 61}), 2);
  EXPECT_EQ(MissesOf(1, {60, 61}), 2);
  const int64_t expert_bytes = 3 * ExpertsOf(0)[0].gate.values.bytes;
  EXPECT_GE(store_->use().read_bytes, 4 * expert_bytes);
  EXPECT_LE(store_->use().read_bytes, 4 * (expert_bytes + 3 * UncachedFile::kAlignment));
  EXPECT_EQ(MissesOf(0, Series(0, kExperts)), kExperts - 2);
  EXPECT_EQ(MissesOf(0, Series(0, kExperts)), 0);
}

TEST_F(ExpertStoreTest, APromptLeavesWhatDecodingReuses) {
  OpenWithSlots(16);
  for (int token = 0; token < 4; ++token) {
    for (const int layer : {0, 1}) EXPECT_EQ(MissesOf(layer, {3, 20, 41, 50}), token == 0 ? 4 : 0);
  }
  for (int chunk = 0; chunk < 3; ++chunk) {
    for (const int layer : {0, 1}) ASSERT_OK(Visit(layer, Series(4, kExperts - 4)));
  }
  for (const int layer : {0, 1}) EXPECT_EQ(MissesOf(layer, {3, 20, 41, 50}), 0);
}

TEST(SlotTable, OldUsesFade) {
  SlotTable table(3, 2);
  const auto use = [&](int expert, double weight, double time) {
    table.Lease(expert, weight, time);
    table.Release(expert);
  };
  use(0, 100, 0);
  use(1, 1, 6);
  use(2, 1, 6);
  EXPECT_TRUE(table.Holds(0));
  use(2, 1, 7);
  use(1, 1, 7);
  EXPECT_FALSE(table.Holds(0));
}

TEST_F(ExpertStoreTest, AFailedReadNamesTheFileAndLosesNoSlot) {
  for (const int slots : {1, 12}) {
    OpenWithSlots(slots);
    CutOffLastExpert();
    for (int turn = 0; turn < 2; ++turn) {
      EXPECT_THAT(Visit(1, {kExperts - 1, 0, 1, 2, 3, 4, 5, 6, 7, 8}), FailsWith(path_.string() + " ends before byte"));
      ASSERT_OK(Visit(0, Series(0, 20)));
    }
    WriteFile(path_, bytes_);
    ASSERT_OK(Visit(1, Series(0, kExperts)));
    for (int turn = 0; turn < 5; ++turn) ASSERT_OK(Visit(0, Series(0, slots)));
    EXPECT_EQ(MissesOf(0, Series(0, slots)), 0);
  }
}

TEST_F(ExpertStoreTest, TooSmallABudgetIsRefusedWithTheLeastThatWorks) {
  const int64_t least = ExpertSlots(checkpoint_.model()).SlotBytes(0);
  EXPECT_THAT(ExpertStore::Open(checkpoint_, checkpoint_.model(), kLayers, least - 1),
              FailsWith(fmt::format("{} bytes or more", least)));
}

TEST(UncachedFile, LeavesNothingInThePageCache) {
  const TempDir folder;
  struct statfs system {};
  ASSERT_EQ(statfs(folder.path().c_str(), &system), 0);
  if (system.f_type == TMPFS_MAGIC || system.f_type == OVERLAYFS_SUPER_MAGIC) GTEST_SKIP() << "not on a disk";
  constexpr int64_t kBlock = UncachedFile::kAlignment;
  const std::string contents = std::string(300 * kBlock, 'a') + "the end";
  WriteFile(folder / "file", contents);
  ASSERT_OK(Must(File::OpenToRead(folder / "file")).Sync());
  const MappedFile mapped = Must(MappedFile::Open(folder / "file"));
  posix_fadvise(Must(File::OpenToRead(folder / "file")).descriptor(), 0, 0, POSIX_FADV_DONTNEED);

  for (const bool direct : {true, false}) {
    const UncachedFile file = Must(UncachedFile::Open(folder / "file", direct));
    cpu::Memory memory;
    std::byte* out = memory.ReserveScratch<std::byte>(302 * kBlock);
    ASSERT_OK(file.ReadAt(0, 100 * kBlock, out));
    ASSERT_OK(file.ReadAt(100 * kBlock, std::ssize(contents) - 100 * kBlock, out + 100 * kBlock));
    EXPECT_EQ(std::memcmp(out, contents.data(), contents.size()), 0);
    std::vector<unsigned char> pages(301);
    ASSERT_EQ(mincore(const_cast<std::byte*>(mapped.data()), contents.size(), pages.data()), 0);
    EXPECT_EQ(std::ranges::count(pages, 1), 0) << direct;
    EXPECT_THAT(file.ReadAt(300 * kBlock, 8, out), FailsWith("file ends before byte"));
  }
}

class ExpertCacheTest : public DeviceTest {
 protected:
  static void ExpectSameBitsAtAnyBudget(const fs::path& path) {
    const Checkpoint checkpoint = Must(Checkpoint::Open(path));
    const ExpertSlots slots(checkpoint.model());
    const LayerRange all{0, checkpoint.model().LayerCount()};
    const int64_t least = slots.Bytes(all, 0), most = slots.Bytes(all, INT64_MAX);
    std::vector<TokenId> tokens = Series(7, 20);
    const auto outputs = [&](int64_t budget) {
      Pipeline pipeline(checkpoint, GetParam(), {.expert_cache_bytes = budget});
      return std::pair(pipeline.Score(tokens, 20), pipeline.Score(std::span(tokens).first(4), 1, Phase::kDecode));
    };
    const auto mapped = outputs(0);
    for (const int64_t budget : {least, (3 * least + most) / 4, 2 * most}) {
      EXPECT_LE(slots.Bytes(all, budget), budget);
      EXPECT_TRUE(outputs(budget) == mapped) << path << " with " << budget << " bytes";
    }
  }
};

TEST_P(ExpertCacheTest, NoBudgetChangesABit) {
  ExpectSameBitsAtAnyBudget(WriteTinyModel(TempDir().path(), {.parts = 3}));
  ExpectSameBitsAtAnyBudget(WriteTinyModel(TempDir().path(), {.fused_gate_up = true}));
  ExpectSameBitsAtAnyBudget(WriteTinyModel(TempDir().path(), {.architecture = TinyModel::Architecture::kKimiK3}));
  ExpectSameBitsAtAnyBudget(WriteTinySafetensors(TempDir().path(), {.parts = 3}));
}

TEST_P(ExpertCacheTest, NorWhereScalesAreTensorsOfTheirOwn) {
  SKIP_WITHOUT_REFERENCE_DATA();
  ExpectSameBitsAtAnyBudget(ReferencePath("fixtures/kimi-k3-tiny"));
  ExpectSameBitsAtAnyBudget(ReferencePath("fixtures/kimi-k2-tiny-int4"));
}

INSTANTIATE_FOR_ALL_DEVICES(ExpertCacheTest);

}  // namespace
}  // namespace caravan::test
