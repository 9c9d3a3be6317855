#include "tests/worker/pipeline.h"

#include <algorithm>

#include "tests/support/status.h"

namespace caravan::test {

Pipeline::Pipeline(const Checkpoint& checkpoint, const DeviceMaker& device, const PipelineOptions& options)
    : vocabulary_(checkpoint.model().vocabulary) {
  StageSpec spec{.precision = options.precision,
                 .kv_type = options.kv_type,
                 .threads = options.threads,
                 .pages = kSlots * kSlotPages,
                 .slots = kSlots,
                 .step_tokens = 256,
                 .expert_cache_bytes = options.expert_cache_bytes,
                 .dense_type = options.dense_type};
  std::vector<int> ends = options.cuts;
  ends.push_back(checkpoint.model().LayerCount());
  for (const int end : ends) {
    spec.layers = {spec.layers.end, end};
    stages_.push_back(
        Must(Stage::LoadOn(Must(device.make(options.threads, checkpoint.model().rope)), checkpoint, spec)));
  }
}

Segment Pipeline::SegmentOf(std::span<const TokenId> tokens, int first, int count, Form form, int slot) const {
  Segment segment{.slot = slot, .position = first, .form = form};
  segment.tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
  for (int page = kSlotPages - 1; page >= 0; --page) segment.pages.push_back(page * kSlots + slot);
  segment.targets = segment.tokens;
  segment.sampling.top_logprobs = vocabulary_;
  return segment;
}

StatusOr<std::vector<SegmentResult>> Pipeline::Run(const Step& step) {
  Stage::Output output;
  for (const auto& stage : stages_) {
    ASSIGN_OR_RETURN(output, stage->Run(step, output.activations));
  }
  return output.segments;
}

std::vector<ScoredToken> Pipeline::Score(std::span<const TokenId> tokens, int chunk, Form form) {
  const int count = static_cast<int>(tokens.size());
  std::vector<ScoredToken> scores;
  for (int first = 0; first < count; first += chunk) {
    const SegmentResult result =
        Must(Run({.segments = {SegmentOf(tokens, first, std::min(chunk, count - first), form)}}))[0];
    EXPECT_OK(result.status);
    scores.insert(scores.end(), result.scored.begin(), result.scored.end());
  }
  return scores;
}

std::vector<TokenId> Pipeline::Greedy(std::vector<TokenId> prompt, int count) {
  std::vector<TokenId> tokens = std::move(prompt);
  for (int done = 0, made = 0; made < count; ++made) {
    const int size = static_cast<int>(tokens.size());
    Segment segment = SegmentOf(tokens, done, size - done, made == 0 ? Form::kBulk : Form::kStep);
    segment.targets.clear();
    segment.sample = true;
    segment.sampling = {.temperature = 0};
    tokens.push_back(Must(Run({.segments = {segment}}))[0].sampled.at(0).token);
    done = size;
  }
  return {tokens.end() - count, tokens.end()};
}

}  // namespace caravan::test
