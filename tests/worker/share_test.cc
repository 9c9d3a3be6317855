// What the members of a group hold, and that together they are the model.

#include "model/share.h"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>

#include "model/memory/scratch.h"
#include "model/weights.h"
#include "tests/support/files.h"
#include "tests/support/random_matrix.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/group/in_process.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

using enum TinyModel::Architecture;

TEST(Slice, ColumnsKeepTheirValuesInEveryFormat) {
  constexpr int kRows = 150;  // more than a band of scales
  for (const Format& format : AllFormats()) {
    const int unit = ColumnUnit(format);
    const RandomMatrix stored(format, kRows, 7 * unit, 1);
    const Weight whole{&format, kRows, 7 * unit, {}, {.bytes = format.ggml_id < 0 ? INT32_MAX : 0}};
    for (const Slice units : {Slice{0, 1}, Slice{1, 5}, Slice{5, 2}}) {
      const Slice cols = units.Times(unit);
      const Weight slice = ColumnsOf(whole, cols);
      std::vector<std::byte> values(kRows * format.RowBytes(cols.count)), scales(ScaleBytes(slice));
      CopyColumns(slice, stored.matrix(), {0, 100}, values.data(), scales.data());
      CopyColumns(slice, stored.matrix(), {100, kRows - 100}, values.data(), scales.data());
      std::vector<float> copied(cols.count);
      for (const int row : {0, 33, 99, 127, 128, kRows - 1}) {
        DecodeRow({&format, kRows, cols.count, values.data(), scales.data()}, row, copied);
        const std::vector<float> expected = stored.Row(row);
        ASSERT_TRUE(std::ranges::equal(copied, std::span(expected).subspan(cols.first, cols.count)))
            << format.name << ", row " << row << " from column " << cols.first;
      }
    }
  }
}

TEST(Slice, RowsUseTheScalesOfTheirOwnBands) {
  const Weight whole{FindFormat("MXFP8_TILED"), 300, 256, {.bytes = 300 * 256}, {.offset = 64, .bytes = 3 * 1024}};
  const Extent used = ScalesInUse(RowsOf(whole, {130, 20}));
  EXPECT_EQ(used.offset, 64 + 1024);
  EXPECT_EQ(used.bytes, 1024);
  EXPECT_EQ(StoredBytes(RowsOf(whole, {0, 130})) + StoredBytes(RowsOf(whole, {130, 170})), 300 * 256 + 3 * 1024);
}

TEST(Share, EachMatrixIsHeldOnceAndInProportion) {
  const TempDir folder;
  const Model model =
      Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.layers = 2, .mixed_formats = false}))).model();
  const auto bytes_of_matrices = [](const Model& share) {
    int64_t bytes = 0;
    ForEachWeight(share, {0, 2}, [&](const Weight& weight, const WeightUse& use) {
      if (use.role != WeightRole::kVector) bytes += StoredBytes(weight);
    });
    return bytes;
  };
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    GroupShare share{.parts = std::vector<int>(2 + trial % 7)};
    for (int& part : share.parts) part = static_cast<int>(1 + random() % (trial % 2 == 0 ? 4 : 1 << 30));
    int64_t total = 0;
    for (; share.member < share.size(); ++share.member) total += bytes_of_matrices(ShareOf(model, share));
    ASSERT_EQ(total, bytes_of_matrices(model)) << testing::PrintToString(share.parts);
  }
  const auto quarter = static_cast<double>(bytes_of_matrices(ShareOf(model, {.member = 1, .parts = {3, 1}})));
  EXPECT_NEAR(quarter / static_cast<double>(bytes_of_matrices(model)), 0.25, 0.01);
}

TEST(Share, MembersThatOutnumberTheKeysDivideTheirReaders) {
  const TempDir folder;
  const TinyModel tiny{.architecture = kLlama, .layers = 1, .mixed_formats = false};
  const Model model = Must(Checkpoint::Open(WriteTinyModel(folder.path(), tiny))).model();
  for (int member = 0; member < 4; ++member) {
    const Model share = ShareOf(model, {member, {1, 1, 1, 1}});
    const auto& attention = std::get<GroupedQueryAttention>(share.layers[0].mixer);
    EXPECT_EQ(attention.heads, 1);
    EXPECT_EQ(attention.query.first_row, member * attention.head_dim);
    EXPECT_EQ(attention.key.first_row, member / 2 * attention.head_dim);
    const StageSpec spec{.layers = {0, 1}, .pages = 5};
    EXPECT_EQ(2 * CacheBytes(share, spec), CacheBytes(model, spec));
  }
}

TEST(Share, MembersWithFewerOfATokensExpertsComputeMoreOfTheSharedOne) {
  const SharedPieces pool{std::vector<Mlp>(8), 0.25};
  const auto pieces = [&](const std::vector<int>& parts, const std::vector<int>& draws) {
    std::vector<int> counts;
    for (GroupShare share{0, parts}; share.member < share.size(); ++share.member) {
      const Slice own = pool.AssignedTo(share, draws);
      EXPECT_EQ(own.first, std::reduce(counts.begin(), counts.end()));
      counts.push_back(own.count);
    }
    return counts;
  };
  EXPECT_THAT(pieces({1, 1}, {4, 4}), testing::ElementsAre(4, 4));
  EXPECT_THAT(pieces({1, 1}, {3, 4}), testing::ElementsAre(6, 2));
  EXPECT_THAT(pieces({1, 1}, {7, 1}), testing::ElementsAre(0, 8));
  EXPECT_THAT(pieces({3, 1}, {0, 0}), testing::ElementsAre(6, 2));
  EXPECT_THAT(pieces({1, 1, 2}, {1, 4, 3}), testing::ElementsAre(4, 0, 4));
}

TEST(Share, OnlyASmallSharedExpertIsHeldWhole) {
  const TempDir folder;
  for (const int used : {1, 2}) {
    const TinyModel tiny{.layers = 2, .mixed_formats = false, .experts = 4, .experts_used = used};
    const Model model = Must(Checkpoint::Open(WriteTinyModel(folder.path(), tiny))).model();
    const WeightCost fixed = LayerCost(ShareOf(model, {.parts = {1, 1}}).layers[1]);
    const WeightCost pooled = LayerCost(ShareOf(model, {.parts = {1, 1}, .balance_shared_expert = true}).layers[1]);
    EXPECT_EQ(pooled.read_bytes, fixed.read_bytes);
    EXPECT_EQ(pooled.bytes - fixed.bytes, used == 1 ? 0 : fixed.expert_bytes / 4);
  }
}

// What this process's page tables hold of a file.
int64_t ResidentBytes(const std::filesystem::path& path) {
  std::ifstream maps("/proc/self/smaps");
  int64_t total = 0;
  bool in_file = false;
  for (std::string line; std::getline(maps, line);) {
    in_file = in_file || line.ends_with(path.native());
    if (!in_file || !line.starts_with("Rss:")) continue;
    total += std::stoll(line.substr(4)) * 1024;
    in_file = false;
  }
  return total;
}

TEST(Share, AMemberIsResidentInItAlone) {
  // Feed-forwards of 64 MiB a matrix, beside which a huge page is little.
  constexpr int kWidth = 1 << 16;
  GgufContents contents = TinyGguf({.architecture = kLlama, .layers = 1, .mixed_formats = false});
  contents.keys["llama.feed_forward_length"] = kWidth;
  for (TensorData& tensor : contents.tensors) {
    if (!tensor.name.starts_with("blk.0.ffn_") || tensor.shape.size() != 2) continue;
    tensor.shape[tensor.shape[0] == kTinyHidden ? 1 : 0] = kWidth;
    tensor.bytes.assign(sizeof(float) * kWidth * kTinyHidden, 0);
  }
  const TempDir folder;
  const auto path = std::filesystem::canonical(WriteGguf(folder / "wide", contents));
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  const StageSpec spec{.layers = {0, 1}, .pages = 1, .step_tokens = 1, .share = {1, {1, 1, 2}}, .numa_node = 0};
  int64_t loaded = 0;
  const auto stage = Must(Stage::Load(checkpoint, spec, [&](int64_t done, int64_t) { return (loaded = done) > 0; }));

  const auto planned = static_cast<double>(StageCost(ShareOf(checkpoint.model(), spec.share), spec.layers).bytes);
  EXPECT_NEAR(static_cast<double>(loaded), planned, planned / 100);
  // A quarter of `gate` and of `up`, and nothing of `down`, whose columns are copied.
  EXPECT_GE(ResidentBytes(path), 32 << 20);
  EXPECT_LE(ResidentBytes(path), 46 << 20);
}

// Notes the size of each sum.
class NotingExchange : public Exchange {
 public:
  NotingExchange(std::unique_ptr<Exchange> inner, std::vector<int>& sizes) : inner_(std::move(inner)), sizes_(sizes) {}

  int member() const override { return inner_->member(); }
  int size() const override { return inner_->size(); }
  Status Add(std::span<float> values) override {
    sizes_.push_back(static_cast<int>(values.size()));
    return inner_->Add(values);
  }
  Status Gather(std::span<float> whole, std::span<const size_t> counts, Audience audience) override {
    return inner_->Gather(whole, counts, audience);
  }
  void Abort() override { inner_->Abort(); }

 private:
  std::unique_ptr<Exchange> inner_;
  std::vector<int>& sizes_;
};

class GroupTest : public DeviceTest {
 protected:
  Checkpoint Open(const TinyModel& model) const {
    return Must(Checkpoint::Open(WriteTinyModel(folder_.path(), model)));
  }

  const TempDir folder_;
  const std::vector<TokenId> tokens_ = RandomTokens(9, 1);
};

TEST_P(GroupTest, AnyGroupAgreesWithALoneWorker) {
  const std::vector<GroupShare> groups{{.parts = {1, 1, 1, 1, 1, 1, 1, 1}},
                                       {.parts = {5, 1, 3, 2, 4}, .shard_all = false},
                                       {.parts = {1, 1000}},  // the leader has nothing
                                       {.parts = {1000, 1, 1}},
                                       {.parts = {2, 3, 2}, .balance_shared_expert = true}};
  for (const TinyModel& model :
       {TinyModel{.layers = 2, .experts = 64, .expert_groups = 4, .kept_groups = 2},
        TinyModel{.layers = 2, .mixed_formats = false, .joint_kv_up = true},
        TinyModel{.architecture = kLlama, .layers = 1, .mixed_formats = false, .tied_head = true},
        TinyModel{.architecture = kKimiK3, .layers = 3, .mixed_formats = false, .experts = 4}}) {
    const Checkpoint checkpoint = Open(model);
    const auto score = [&](const GroupShare& group) {
      return Pipeline(checkpoint, GetParam(), {.precision = Precision::kFloat, .threads = 1, .group = group})
          .Score(tokens_, 5, Phase::kDecode);
    };
    const std::vector<ScoredToken> alone = score({});
    for (const GroupShare& group : groups) {
      SCOPED_TRACE(checkpoint.model().architecture + " in parts " + testing::PrintToString(group.parts));
      const std::vector<ScoredToken> together = score(group);
      for (size_t i = 0; i < alone.size(); ++i) {
        for (int rank = 0; rank < kTinyVocabulary; ++rank) {
          ASSERT_NEAR(together[i].top[rank].logprob, alone[i].top[rank].logprob, 1e-4);
        }
        EXPECT_NEAR(together[i].logprob, alone[i].logprob, 1e-4);
      }
    }
  }
}

TEST_P(GroupTest, AnExpertCacheChangesNoBit) {
  const Checkpoint checkpoint = Open({.layers = 3});
  const GroupShare group{.parts = {20, 1, 12}};  // the second has no expert
  Pipeline cached(checkpoint, GetParam(), {.expert_cache_bytes = 200'000, .group = group});
  EXPECT_TRUE(cached.Score(tokens_, 3) == Pipeline(checkpoint, GetParam(), {.group = group}).Score(tokens_, 3));
  EXPECT_EQ(cached.member(0, 1).stage->expert_cache_use().misses, 0);
  EXPECT_GT(cached.member(0, 2).stage->expert_cache_use().misses, 0);
}

TEST_P(GroupTest, MembersExchangeWhatThePlannerExpects) {
  const Checkpoint checkpoint = Open({.architecture = kKimiK3, .layers = 3});
  for (const bool shard_all : {false, true}) {
    const GroupShare group{.parts = {1, 1}, .shard_all = shard_all};
    std::vector<int> sizes, expected{kTinyHidden};
    for (int layer = 0; layer < 3; ++layer) {
      std::ranges::copy(ExchangesOf(ShareOf(checkpoint.model(), group), layer, group), std::back_inserter(expected));
    }
    Pipeline pipeline(checkpoint, GetParam(), {.threads = 1, .group = group});
    std::unique_ptr<Exchange>& exchange = pipeline.member(0, 1).exchange;
    exchange = std::make_unique<NotingExchange>(std::move(exchange), sizes);
    pipeline.Score(RandomTokens(1, 1), 1);
    EXPECT_EQ(sizes, expected);
  }
}

TEST_P(GroupTest, ALostMemberFailsTheStepAndNewLinksMendIt) {
  const Checkpoint checkpoint = Open({.architecture = kKimiK3, .layers = 3});
  Pipeline pipeline(checkpoint, GetParam(), {.threads = 1, .group = {.parts = {1, 1}}});
  const std::vector<ScoredToken> before = pipeline.Score(tokens_, 9);
  const Step step{.segments = {pipeline.SegmentOf(tokens_, 0, 9, Phase::kPrefill)}};
  pipeline.member(0, 1).exchange->Abort();
  EXPECT_TRUE(absl::IsUnavailable(pipeline.Run(step).status()));
  EXPECT_THAT(pipeline.member(0, 1).stage->Run(step, {}), FailsWith("member 1 of 2 is not linked"));

  for (int member = 0; auto& exchange : Must(ExchangesInProcess(2))) {
    pipeline.member(0, member++).exchange = std::move(exchange);
  }
  EXPECT_TRUE(pipeline.Score(tokens_, 9) == before);
}

TEST_P(GroupTest, AShareThatMakesNoSenseIsRefused) {
  const Checkpoint checkpoint = Open({.layers = 1});
  const auto load = [&](const GroupShare& share) {
    return Stage::Load(checkpoint, {.layers = {0, 1}, .pages = 1, .step_tokens = 1, .share = share}).status();
  };
  EXPECT_THAT(load({2, {1, 1}}), FailsWith("no member 2"));
  EXPECT_THAT(load({0, {}}), FailsWith("group of 0"));
  EXPECT_THAT(load({0, std::vector(9, 1)}), FailsWith("group of 9"));
  EXPECT_THAT(load({0, {1, 0}}), FailsWith("part is 0"));
}

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(GroupTest);

}  // namespace
}  // namespace caravan::test
