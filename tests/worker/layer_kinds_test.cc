// Checks what every kind of layer says about itself (model/layers/sublayer_kind.h) against its checkpoint and against
// what its forward pass does. A new kind needs no code here, only a model that has it.

#include <set>

#include "kernels/cpu/device.h"
#include "model/files/stored_checkpoint.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "model/weights.h"
#include "tests/support/family_reference.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/pipeline.h"
#include "worker/group/exchange.h"
#include "worker/layers/sublayer.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace worker;

// Runs `check` on every family that has a reference, and on the architectures that transformers lacks.
void ForEachModel(const std::function<void(const std::filesystem::path& folder, const Checkpoint&)>& check) {
  const auto run = [&](const std::string& name, const SafetensorsContents& contents) {
    SCOPED_TRACE(name);
    const TempDir folder;
    check(folder.path(), Must(Checkpoint::Open(WriteSafetensors(folder.path(), contents))));
  };
  for (const std::string& name : FamilyNames()) run(name, LoadFamily(name).checkpoint);
  run("kimi_k2", TinySafetensors({.layers = 2}));
  run("kimi_k3", TinySafetensors({.architecture = TinyModel::Architecture::kKimiK3, .layers = 3}));
}

// Stands in for the other members of a group, whose terms are all zero.
class RecordingExchange : public Exchange {
 public:
  explicit RecordingExchange(const GroupShare& share) : share_(share) {}

  int member() const override { return share_.member; }
  int size() const override { return share_.size(); }
  Status Add(std::span<float> values) override {
    floats.push_back(static_cast<int>(values.size()));
    return OkStatus();
  }
  Status Gather(std::span<float>, std::span<const size_t>, Audience) override { return Invalid("no layer gathers"); }
  void Abort() override {}

  std::vector<int> floats;  // in each sum

 private:
  GroupShare share_;
};

class CountingDevice : public CpuDevice {
 public:
  CountingDevice() : CpuDevice(cpu::SupportedIsas().back(), 1) {}

  void Attend(Heads queries, const KvCache& cache, const AttentionOptions& options, Heads out) override {
    attention_multiply_adds += int64_t{queries.count} * (queries.first.width + out.first.width);
    CpuDevice::Attend(queries, cache, options, out);
  }

  int64_t attention_multiply_adds = 0;  // for one token and one position
};

int64_t BytesOf(std::span<const Rows> storage) {
  int64_t bytes = 0;
  for (const Rows& rows : storage) bytes += int64_t{sizeof(float)} * rows.width;
  return bytes;
}

// Loads one sublayer as a member of a group would, and runs a step through it.
template <SublayerKind Kind>
void ExpectForwardPassMatches(const Kind& kind, HostWeights& host, const StageSpec& spec) {
  const Model& model = host.model();
  const int tokens = spec.step_tokens;
  CountingDevice device;
  RecordingExchange exchange(spec.share);
  Group group(device, spec.share, LargestExchange(model, spec));
  Loader loader(device, group, host, nullptr, spec, {});
  const std::unique_ptr<Sublayer> sublayer = LoadSublayer(loader, model, kind);
  ASSERT_OK(loader.status());

  const SequenceMemory memory = kind.MemoryPerSequence(spec.kv_type);
  EXPECT_EQ(BytesOf(loader.pages()), memory.kv_cache.PageBytes());
  EXPECT_EQ(BytesOf(loader.states()), memory.recurrent_state.SlotBytes());

  const std::vector<TokenId> ids(tokens);
  const std::vector<PageId> pages{0};
  const SequenceRows sequence{.count = tokens, .pages = pages};
  std::vector<float> in = RandomFloats(tokens * model.hidden, 1), sum(in.size());
  std::vector<float> workspace(tokens * kind.ScratchNeeded().activations);  // Workspace aborts if that is too little
  device.Begin({ids, {&sequence, 1}});
  ASSERT_OK(group.BeginStep(&exchange));
  if (sublayer != nullptr) {
    sublayer->AddTo({sum.data(), tokens, model.hidden, model.hidden}, {in.data(), tokens, model.hidden, model.hidden},
                    Workspace(workspace.data(), std::ssize(workspace)));
  }
  ASSERT_OK(group.Synchronize());

  std::vector<int> exchanges = group.alone() ? std::vector<int>() : kind.InnerExchanges(spec.share);
  for (int& floats : exchanges) floats *= tokens;
  EXPECT_EQ(exchange.floats, exchanges);
  EXPECT_EQ(device.attention_multiply_adds, kind.AttentionWork().decode);
  EXPECT_EQ(kind.AttentionWork().prompt > 0, !loader.pages().empty());
  EXPECT_EQ(kind.AttentionWork().recurrent > 0, !loader.states().empty());
  EXPECT_TRUE(MixerKind<Kind> || (loader.pages().empty() && loader.states().empty()));
}

TEST(LayerKinds, TheModelsHaveEveryKind) {
  std::set<size_t> mixers, feed_forwards;
  ForEachModel([&](const std::filesystem::path&, const Checkpoint& checkpoint) {
    for (const Layer& layer : checkpoint.model().layers) {
      mixers.insert(layer.mixer.index());
      feed_forwards.insert(layer.feed_forward.index());
    }
  });
  EXPECT_EQ(mixers.size(), std::variant_size_v<Mixer>);
  EXPECT_EQ(feed_forwards.size(), std::variant_size_v<FeedForward>);
}

TEST(LayerKinds, TheirWeightsAreAllOfTheCheckpointOnce) {
  ForEachModel([](const std::filesystem::path& folder, const Checkpoint& checkpoint) {
    const LocalPath local(folder);
    int64_t stored_bytes = 0, visited_bytes = 0;
    for (const StoredCheckpoint stored = Must(StoredCheckpoint::Read(local.folder, local.name));
         const Tensor& tensor : stored.tensors) {
      stored_bytes += tensor.extent.bytes;
    }
    std::set<int64_t> offsets;
    ForEachWeight(checkpoint.model(), {0, checkpoint.model().LayerCount()},
                  [&](const Weight& weight, const WeightUse&) {
                    visited_bytes += StoredBytes(weight);
                    EXPECT_TRUE(offsets.insert(weight.values.offset).second);
                  });
    EXPECT_EQ(visited_bytes, stored_bytes);
  });
}

TEST(LayerKinds, ThePlannerAndTheQuantizerCanAccountForEveryMatrix) {
  ForEachModel([](const std::filesystem::path&, const Checkpoint& checkpoint) {
    for (const Layer& layer : checkpoint.model().layers) {
      size_t expert_matrices = 0;
      layer.ForEachSublayer([&](const auto& kind) {
        bool feeds_an_output = true;
        kind.ForEachWeight([&](const Weight&, const WeightUse& use) {
          if (use.role == WeightRole::kMatrix) feeds_an_output = use.is_output;
          if (use.role == WeightRole::kExpert) ++expert_matrices;
        });
        EXPECT_TRUE(feeds_an_output) << kind.Describe();
      });
      EXPECT_EQ(expert_matrices, 3 * layer.RoutedExperts().size());
    }
  });
}

TEST(LayerKinds, TheForwardPassUsesTheMemoryExchangesAndWorkThatTheyState) {
  ForEachModel([](const std::filesystem::path&, const Checkpoint& checkpoint) {
    for (const GroupShare& share :
         {GroupShare{}, GroupShare{.parts = {1, 1}, .balance_shared_expert = true},
          GroupShare{.member = 1, .parts = {1, 2}, .shard_all = false}, GroupShare{.member = 2, .parts = {9, 9, 1}}}) {
      // With 32 tokens, Workspace's alignment wastes nothing.
      const StageSpec spec{
          .layers = {0, checkpoint.model().LayerCount()}, .pages = 1, .step_tokens = 32, .share = share};
      const std::unique_ptr<HostWeights> host = Must(HostWeights::Load(checkpoint, spec, {}));
      for (const Layer& layer : host->model().layers) {
        layer.ForEachSublayer([&](const auto& kind) { ExpectForwardPassMatches(kind, *host, spec); });
      }
    }
  });
}

TEST(LayerKinds, AGroupComputesWhatOneWorkerDoes) {
  ForEachModel([](const std::filesystem::path&, const Checkpoint& checkpoint) {
    const auto score = [&](const GroupShare& group) {
      return Pipeline(checkpoint, EachKindOfDevice().front(),
                      {.precision = Precision::kFloat, .threads = 1, .group = group})
          .Score(std::vector<TokenId>{5, 90, 17, 33, 4, 61}, 4);
    };
    const std::vector<ScoredToken> alone = score({});
    for (const GroupShare& group :
         {GroupShare{.parts = {1, 1}, .balance_shared_expert = true}, GroupShare{.parts = {9, 9, 1}}}) {
      for (size_t i = 0; const ScoredToken& scored : score(group))
        EXPECT_NEAR(scored.logprob, alone[i++].logprob, 1e-4);
    }
  });
}

}  // namespace
}  // namespace caravan::test
