// Stages of one checkpoint in this process, run one after another. The members of a group run on a thread each.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/checkpoint.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/devices.h"
#include "worker/group/exchange.h"
#include "worker/stage.h"

namespace caravan::test {

struct PipelineOptions {
  Precision precision = Precision::kFast;
  KvType kv_type = precision == Precision::kFloat ? KvType::kF32 : KvType::kF16;
  int threads = 2;
  std::vector<int> cuts;  // the first layer of each stage after the first
  int64_t expert_cache_bytes = 0;
  std::string dense_type;
  GroupShare group;  // of every stage
  DiskCacheSpec disk_cache;
  bool calibrate = false;
};

// The best instruction set alone stands for the CPU, in tests of what lies above the kernels.
std::vector<DeviceMaker> EachKindOfDevice();

// Tokens of the tiny models, and of the fixtures.
std::vector<TokenId> RandomTokens(int count, uint64_t seed);

// Renames a Llama, so that its attention may have biases.
void MakeQwen2(GgufContents& llama);

class Pipeline {
 public:
  static constexpr int kSlots = 16;
  static constexpr int kSlotPages = 3;

  Pipeline(const model::Checkpoint& checkpoint, const DeviceMaker& device, const PipelineOptions& options = {});

  // Tokens `first` to `first + count` of a sequence. Asks for all logprobs at every one of them.
  proto::Segment SegmentOf(std::span<const TokenId> tokens, int first, int count, Phase phase, int slot = 0) const;

  // What the last stage gives, with the misses of all.
  StatusOr<worker::Stage::Output> Pass(const proto::Step& step, const proto::StepMasks& masks = {});

  StatusOr<std::vector<proto::SegmentResult>> Run(const proto::Step& step, const proto::StepMasks& masks = {});

  // One entry for each token, with the logprobs of its successors.
  std::vector<ScoredToken> Score(std::span<const TokenId> tokens, int chunk, Phase phase = Phase::kPrefill);

  std::vector<TokenId> Greedy(std::vector<TokenId> prompt, int count);

  struct Member {
    std::unique_ptr<worker::Stage> stage;
    std::unique_ptr<worker::Exchange> exchange;  // null for a lone worker
  };

  Member& member(int stage, int index) { return stages_[stage][index]; }

 private:
  int vocabulary_;
  std::vector<std::vector<Member>> stages_;
};

}  // namespace caravan::test

#define INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(::caravan::test::EachKindOfDevice()), \
                           testing::PrintToStringParamName())
