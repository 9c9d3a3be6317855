// Stages of one checkpoint in this process, run one after another.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/checkpoint.h"
#include "tests/support/devices.h"
#include "worker/stage.h"

namespace caravan::test {

struct PipelineOptions {
  Precision precision = Precision::kFast;
  KvType kv_type = precision == Precision::kFloat ? KvType::kF32 : KvType::kF16;
  int threads = 2;
  std::vector<int> cuts;  // the first layer of each stage after the first
  int64_t expert_cache_bytes = 0;
  std::string dense_type;
};

class Pipeline {
 public:
  static constexpr int kSlots = 16;
  static constexpr int kSlotPages = 3;

  Pipeline(const Checkpoint& checkpoint, const DeviceMaker& device, const PipelineOptions& options = {});

  // Tokens `first` to `first + count` of a sequence. Asks for all logprobs at every one of them.
  Segment SegmentOf(std::span<const TokenId> tokens, int first, int count, Form form, int slot = 0) const;

  StatusOr<std::vector<SegmentResult>> Run(const Step& step);

  // One entry for each token, with the logprobs of its successors.
  std::vector<ScoredToken> Score(std::span<const TokenId> tokens, int chunk, Form form = Form::kBulk);

  std::vector<TokenId> Greedy(std::vector<TokenId> prompt, int count);

 private:
  int vocabulary_;
  std::vector<std::unique_ptr<Stage>> stages_;
};

}  // namespace caravan::test
